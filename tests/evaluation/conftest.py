import pytest

from mailnb.cli.main import main
from mailnb.setup.samples import samples


@pytest.fixture
def index(tmp_path):
    """Writes (label, raw) pairs as files, after 60 samples, and gives the index's path."""

    def write(*more):
        lines = []
        for number, (label, raw) in enumerate([*samples(30), *more]):
            (tmp_path / f"{number}.eml").write_bytes(raw)
            lines.append(f"{label} {number}.eml\n")
        (tmp_path / "index").write_text("".join(lines))
        return tmp_path / "index"

    return write


@pytest.fixture
def mailnb(tmp_path, capsys):
    """Runs a command with its own configuration and database: gives (status, output, errors)."""
    config = tmp_path / "mailnb.toml"
    config.touch()

    def run(*arguments):
        own = ["--config", config, "--db", tmp_path / "model.db"]
        return main([str(argument) for argument in (*arguments, *own)]), *capsys.readouterr()

    return run
