"""Runs a trainer's script in a process of its own, with its telemetry off."""

import os
import signal
import subprocess
import sys

QUIET = {"WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}


def run_script(*command, kill_at=None):
    """Returns what it printed. With `kill_at`, it is killed at the first line for which that is true."""
    arguments, lines = [sys.executable, *map(str, command)], []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(arguments, env=os.environ | QUIET, **pipes) as process:
        try:
            for line in process.stdout:
                lines.append(line)
                if kill_at is not None and kill_at(line):
                    break
            else:
                process.wait()
        finally:
            process.kill()
    assert process.returncode == (0 if kill_at is None else -signal.SIGKILL), "".join(lines)[-6000:]
    return "".join(lines)
