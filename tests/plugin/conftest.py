import sys

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a plugin on the path, with the entry point that an installer would write."""
    names = []

    def write(name, source):
        (tmp_path / f"{name}.py").write_text("from mailnb.plugin import *\n" + source)
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[mailnb]\n{name} = {name}\n")
        sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        names.append(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)
