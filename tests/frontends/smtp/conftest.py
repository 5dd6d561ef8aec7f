import contextlib

import pytest

from tests.frontends.smtp.rig import NextHop, Proxy


@pytest.fixture
def start():
    """Start a proxy, with a next hop of its own unless given one."""
    with contextlib.ExitStack() as stack:

        def start(hop=None, **options):
            return stack.enter_context(Proxy(stack.enter_context(hop or NextHop()), **options))

        yield start


@pytest.fixture
def proxy(start):
    return start()
