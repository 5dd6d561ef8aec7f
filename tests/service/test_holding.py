import asyncio
import threading

from mailnb.service.holding import holding


async def test_the_loop_runs_nothing_during_a_hold(monkeypatch):
    for bound in ("_LONGEST_HOLD_SECONDS", "_LONGEST_WAIT_SECONDS"):
        monkeypatch.setattr(f"mailnb.service.holding.{bound}", 60)
    loop, ran = asyncio.get_running_loop(), threading.Event()

    def work():
        with holding(loop):
            loop.call_soon_threadsafe(ran.set)
            during = ran.wait(0.05)
        return during, ran.wait(60)

    assert await asyncio.to_thread(work) == (False, True)


async def test_the_loop_goes_on_beside_work_that_is_stuck():
    loop, ran = asyncio.get_running_loop(), threading.Event()

    def work():
        with holding(loop):
            loop.call_soon_threadsafe(ran.set)
            return ran.wait(60)

    assert await asyncio.to_thread(work)
