import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test has an empty current folder, and its child processes find the package and the binary."""
    monkeypatch.setenv("REGIE_BIN", os.path.abspath(os.environ.get("REGIE_BIN", ROOT / "target/debug/regie")))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.chdir(tmp_path)
    return tmp_path
