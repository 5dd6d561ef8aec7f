"""Numbered messages through the proxy, while it and its next hop are killed and training runs.

    python -m tests.benchmarks.soak [--messages 50000] [--connections 100]

Clients retry as mail servers do. The next hop compares each message with what its number says it
should be, and records that before it answers. The proxy is spared for the last 40% of the run, so
that one process's memory can be watched. Exits 1 if a message answered 250 is missing or altered,
if any reply was a 5xx, or if memory grew.
"""

import argparse
import asyncio
import collections
import contextlib
import os
import random
import re
import signal
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import uvloop

from mailnb.setup.samples import sample, samples
from tests.interop.servers import MAILNB, free_port, public_folder
from tests.interop.servers.support import Child

ROOT = Path(__file__).parents[2]
CALM_FROM = 0.6
MOST_GROWTH_MB = 10
STAMPED = re.compile(rb"X-Spam: (\w+)\r\n(?:X-Spam-.*\r\n)+(?=X-Number: (\d+)\r\n)")


def message(number):
    """Mostly small, with dotted lines and 8-bit bytes. One in 500 is about a megabyte."""
    lines = 40_000 if number % 500 == 499 else number % 200
    filler = b".\r\n..\xe9\xff line %d\r\n" % number * lines
    return b"X-Number: %d\r\n" % number + sample(("ham", "spam")[number % 2], number) + filler


async def serve_next_hop(port, ledger):
    record = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def converse(reader, writer):
        writer.write(b"220 hop\r\n")
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while line := await reader.readline():
                if line == b"DATA\r\n":
                    writer.write(b"354 Go on\r\n")
                    content = (await reader.readuntil(b"\r\n.\r\n"))[:-3].replace(b"\n.", b"\n")
                    stamp = STAMPED.match(content)
                    is_intact = stamp and content[stamp.end() :] == message(int(stamp[2]))
                    entry = b"%b %b\n" % (stamp[2], stamp[1]) if is_intact else b"-1 altered\n"
                    os.write(record, entry)
                writer.write(b"250 OK\r\n")

    server = await asyncio.start_server(converse, "127.0.0.1", port, limit=1 << 24, backlog=1024)
    await server.serve_forever()


@dataclass
class Result:
    messages: int
    accepted: set = field(default_factory=set)
    recorded: list = field(default_factory=list)
    setbacks: collections.Counter = field(default_factory=collections.Counter)
    kills: collections.Counter = field(default_factory=collections.Counter)
    trainings: list = field(default_factory=list)
    megabytes: list = field(default_factory=list)

    def memory(self):
        """The proxy's private memory in the second and the last quarter of the calm stretch."""
        quarter = max(len(self.megabytes) // 4, 1)
        early = self.megabytes[quarter : 2 * quarter] or self.megabytes
        return statistics.median(early), statistics.median(self.megabytes[-quarter:])

    def faults(self):
        numbers = {number for number, _ in self.recorded}
        early, late = self.memory()
        checks = {
            "messages never accepted": self.messages - len(self.accepted),
            "messages answered 250 and missing": len(self.accepted - numbers),
            "messages altered": sum(number < 0 for number, _ in self.recorded),
            "5xx replies": sum(n for code, n in self.setbacks.items() if code.startswith("5")),
            "failed training runs": sum(map(bool, self.trainings)),
            "MB of growth": round(late - early) if late - early > MOST_GROWTH_MB else 0,
        }
        return [f"{count} {what}" for what, count in checks.items() if count]


class RefusedError(Exception):
    pass


async def step(reader, writer, data):
    writer.write(data)
    while (line := await reader.readuntil())[3:4] == b"-":
        pass
    if line >= b"4":
        raise RefusedError(line[:3].decode())


async def send_mail(port, waiting, result, chance):
    while waiting:
        number = None
        try:
            link = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(link[1]):
                await step(*link, b"")
                await step(*link, b"EHLO client.example.net\r\n")
                for _ in range(chance.choice([1, 5, 100])):
                    if not waiting:
                        break
                    number = waiting.popleft()
                    for command in (b"MAIL FROM:<>", b"RCPT TO:<user@example.org>", b"DATA"):
                        await step(*link, command + b"\r\n")
                    await step(*link, message(number).replace(b"\n.", b"\n..") + b".\r\n")
                    result.accepted.add(number)
                    number = None
        except (RefusedError, OSError, EOFError) as error:
            result.setbacks[str(error) if isinstance(error, RefusedError) else "no reply"] += 1
            if number is not None:
                waiting.append(number)
            await asyncio.sleep(chance.uniform(0.1, 0.4))


async def train(folder, result):
    """Until cancelled, teach fresh mail from another process."""
    while True:
        batch = folder / f"batch{len(result.trainings)}"
        for number, (label, raw) in enumerate(samples(40, 10**6 + 40 * len(result.trainings))):
            (batch / label).mkdir(parents=True, exist_ok=True)
            (batch / label / f"{number}.eml").write_bytes(raw)
        command = ["train", "--db", folder / "model.db", "--ham", batch / "ham"]
        child = Child([*MAILNB, *command, "--spam", batch / "spam"], folder / "train.log")
        try:
            while child.process.poll() is None:
                await asyncio.sleep(0.05)
        finally:
            status = child.stop()
        result.trainings.append(status)
        await asyncio.sleep(0.5)


def workers(service):
    children = Path(f"/proc/{service.process.pid}/task").glob("*/children")
    return [int(pid) for path in children for pid in path.read_text().split()]


def private_megabytes(service):
    kilobytes = 0
    for pid in (service.process.pid, *workers(service)):
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes += sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status)))
    return kilobytes / 1024


async def make_trouble(starters, running, result, kills, chance):
    """Each kill falls due at a random count of messages, so a slow machine sees as many."""
    due = [
        (chance.uniform(0.02, CALM_FROM - 0.05), ("proxy", "worker")[n % 2]) for n in range(kills)
    ]
    due += [(chance.uniform(0.02, 0.95), "next hop") for _ in range(kills)]
    due.sort(reverse=True)
    while True:
        progress = len(result.accepted) / result.messages
        if due and progress >= due[-1][0]:
            _, victim = due.pop()
            if victim == "worker":
                for pid in workers(running["proxy"]):
                    os.kill(pid, signal.SIGKILL)
            else:
                running[victim].stop(signal.SIGKILL)
                running[victim] = starters[victim]()
            result.kills[victim] += 1
            count = len(result.accepted)
            while len(result.accepted) == count:  # only what is at work is worth killing
                await asyncio.sleep(0.005)
        elif progress >= CALM_FROM:
            result.megabytes.append(private_megabytes(running["proxy"]))
        await asyncio.sleep(0.02)


async def soak(messages, connections, kills, seconds, seed):
    result, chance = Result(messages), random.Random(seed)
    port, hop_port = free_port(), free_port()
    with public_folder() as folder:
        hop = [
            sys.executable,
            "-m",
            "tests.benchmarks.soak",
            "--be-hop",
            hop_port,
            folder / "ledger",
        ]
        serve = [*MAILNB, "serve", "--db", folder / "model.db", "--listen", f"127.0.0.1:{port}"]
        starters = {
            "next hop": lambda: Child(hop, folder / "hop.log", cwd=ROOT),
            "proxy": lambda: Child([*serve, "--relay", f"127.0.0.1:{hop_port}"], folder / "log"),
        }
        running = {name: start() for name, start in starters.items()}
        waiting = collections.deque(range(messages))
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
                    trouble = make_trouble(starters, running, result, kills, chance)
                    beside = [group.create_task(job) for job in (train(folder, result), trouble)]
                    while waiting:
                        senders = (
                            send_mail(port, waiting, result, chance) for _ in range(connections)
                        )
                        await asyncio.gather(*senders)
                    result.megabytes.append(private_megabytes(running["proxy"]))
                    for task in beside:
                        task.cancel()
        finally:
            for child in running.values():
                child.stop()
        entries = map(str.split, (folder / "ledger").read_text().splitlines())
        result.recorded = [(int(number), verdict) for number, verdict in entries]
        if "Traceback" in (log := (folder / "log").read_text()):
            raise AssertionError(log[log.index("Traceback") :][:3000])
    result.megabytes = result.megabytes or [0]
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--messages", type=int, default=50_000)
    parser.add_argument("--connections", type=int, default=100)
    parser.add_argument("--kills", type=int, default=20, help="of the proxy, and of the next hop")
    parser.add_argument("--seconds", type=float, default=900, help="give up after this long")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--be-hop", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.be_hop:
        return uvloop.run(serve_next_hop(int(args.be_hop[0]), args.be_hop[1]))
    started = time.monotonic()
    result = uvloop.run(soak(args.messages, args.connections, args.kills, args.seconds, args.seed))
    print(f"{len(result.accepted)} messages accepted in {time.monotonic() - started:.0f} s")
    print(f"kills: {dict(result.kills)}; training runs: {len(result.trainings)}")
    print(f"retries: {dict(result.setbacks)}")
    print(f"verdicts: {dict(collections.Counter(verdict for _, verdict in result.recorded))}")
    print(f"delivered twice, for want of a reply: {len(result.recorded) - len(result.accepted)}")
    print("private memory: {:.1f} MB, later {:.1f} MB".format(*result.memory()))
    print("; ".join(result.faults()) or "nothing lost, altered or bounced")
    return int(bool(result.faults()))


if __name__ == "__main__":
    sys.exit(main())
