"""Fixtures of several test files."""

import signal
import sys

import pytest

from zombi_jax.cli.app import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a fresh folder, and gives whether it succeeded and all that it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)

    def run(words, *more):
        monkeypatch.setattr(sys, "argv", ["zombi-jax", *words.split(), *more])
        with pytest.raises(SystemExit) as ending:
            main()
        code = ending.value.code
        return not code, "".join(capsys.readouterr()) + (code if isinstance(code, str) else "")

    return run
