"""Runs the `replaydb` command, through pipes or on a terminal."""

import contextlib
import json
import os
import pty
import select
import shutil
import subprocess
import sys
import time


def executable():
    found = shutil.which("replaydb", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    assert found, "the replaydb command is not installed"
    return found


def argv(*args):
    return [executable(), *map(str, args)]


def run(*args, code=0, prefix=(), **options):
    """Returns the finished process, whose exit code must be `code`."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([*prefix, *argv(*args)], encoding="utf-8", timeout=120, **options)
    assert done.returncode == code, f"{args} ended with {done.returncode}:\n{done.stderr}"
    return done


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def result(*args, **options):
    """What the command prints with --json."""
    return strict_json(run(*args, "--json", **options).stdout)


class Terminal:
    """The command with stdin and stderr on a pseudo-terminal, and stdout too unless it is given."""

    def __init__(self, *args, stdout=None):
        self.screen = ""
        self._keyboard, device = pty.openpty()
        self.process = subprocess.Popen(
            argv(*args), stdin=device, stdout=stdout or device, stderr=device, env={**os.environ, "TERM": "xterm"}
        )
        os.close(device)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()
        os.close(self._keyboard)

    def _read(self, deadline):
        ready = select.select([self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0]
        assert ready, f"nothing more came after {self.screen!r}"
        with contextlib.suppress(OSError):  # the other side has closed
            chunk = os.read(self._keyboard, 65536)
            self.screen += chunk.decode(errors="replace")
            return bool(chunk)
        return False

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text not in self.screen:
            assert self._read(deadline), f"it ended without {text!r}: {self.screen!r}"

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def finish(self):
        deadline = time.monotonic() + 60
        while self._read(deadline):
            pass
        return self.process.wait(60)
