"""Forked children that run a closure."""

import multiprocessing
import os
import select
import signal
import threading
import time
import traceback
from pathlib import Path

PATIENCE = 60  # seconds; only a hang takes this long


def explain(error):
    """The traceback, with the innermost frame's variables in place of pytest's account of an assertion."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    variables = [f"    {name} = {value!r:.400}\n" for name, value in frame.f_locals.items() if not callable(value)]
    return "".join(traceback.format_exception(error) + variables)


class Child:
    """Runs `function(*arguments)`, and ends as a crash would: without closing or flushing anything."""

    def __init__(self, function, *arguments, **options):
        self.answers, answer = multiprocessing.Pipe(duplex=False)
        self._status = None
        self._answer = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                answer.send((True, function(*arguments, **options)))
            except BaseException as error:
                answer.send((False, explain(error)))
            finally:
                os._exit(0)
        answer.close()

    def join(self):
        """The exit code, negative for a signal. What the function raised fails the test."""
        if self._status is None:
            ended = os.pidfd_open(self.pid)
            assert select.select([self.answers, ended], [], [], PATIENCE)[0], f"process {self.pid} hangs"
            os.close(ended)
            try:
                self._answer = self.answers.recv() if self.answers.poll() else None
            except (EOFError, OSError):
                self._answer = None
            self.answers.close()
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert self._answer is None or self._answer[0], f"in a child:\n{self._answer[1]}"
        return self._status

    def result(self):
        status = self.join()
        assert self._answer is not None, f"process {self.pid} ended with status {status}"
        return self._answer[1]

    def was_killed(self):
        status = self.join()
        assert status in (0, -signal.SIGKILL), f"process {self.pid} ended with status {status}"
        return self._answer is None

    def signal(self, number):
        if self._status is None:
            os.kill(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        assert self.was_killed(), "the process had already finished"

    def has_stopped(self):
        """Waits until the process stops or ends."""
        return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED

    def is_running(self):
        return self._status is None and not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)


class Mailbox:
    """Small messages between forked processes. No lock is involved, so any of them may die."""

    def __init__(self):
        self._out, self._in = multiprocessing.Pipe(duplex=False)

    def put(self, message=None):
        self._in.send(message)

    def take(self, sender=None):
        until(lambda: self._out.poll(0.02), sender, pause=0)
        return self._out.recv()

    def is_empty(self):
        return not self._out.poll()


def until(condition, child=None, pause=0.002):
    """Waits for a condition, which `child` is to bring about."""
    deadline = time.monotonic() + PATIENCE
    while True:
        alive = child is None or child.is_running()
        if condition():
            return
        assert alive, f"the child ended with status {child.join()}"
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)


def sleep_for_ever():
    while True:
        time.sleep(3600)


def until_other_threads_sleep():
    """Waits until the background threads have finished their work."""

    def asleep():
        others = [task for task in Path("/proc/self/task").iterdir() if int(task.name) != threading.get_native_id()]
        return all((task / "stat").read_text().rpartition(") ")[2][0] == "S" for task in others)

    for _ in range(5):
        time.sleep(0.004)
        until(asleep)
