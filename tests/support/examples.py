"""Runs the programs in examples/."""

import runpy

from support.paths import EXAMPLES


def run_example(name, folder, monkeypatch, capsys):
    """Returns what it printed. It runs in this process, because importing a framework takes seconds."""
    monkeypatch.chdir(folder)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out
