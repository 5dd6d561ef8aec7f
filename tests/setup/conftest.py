import pytest

from mailnb.setup import host


@pytest.fixture
def answers(monkeypatch):
    """What the host's programs print, by command line. Any other program is absent."""
    printed = {}
    monkeypatch.setattr(host, "find_program", lambda name: None)
    monkeypatch.setattr(host, "_ask", lambda *command: printed.get(" ".join(command), ""))
    monkeypatch.setattr(host, "USUAL_MAILDIRS", ())
    return printed
