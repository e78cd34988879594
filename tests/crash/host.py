"""A warm process with the shim preloaded. It forks once for each test that conftest.py sends it."""

import faulthandler
import gc
import importlib
import os
import signal
import sys
from multiprocessing.connection import Connection, wait


def run(link, test, arguments, output):
    import pytest
    from crash import effort, processes

    os.setsid()  # so that the test's descendants can be ended with it
    link.send(os.getpid())
    fd = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    faulthandler.enable()
    try:
        test(**arguments)
        return "passed", effort.counts
    except pytest.skip.Exception as reason:
        return "skipped", str(reason)
    except BaseException as error:
        return "failed", processes.explain(error)


def serve(link):
    from crash.processes import Child

    while (request := link.recv()) is not None:
        module, name, arguments, output = request
        test = getattr(importlib.import_module(f"crash.{module}"), name)
        gc.freeze()  # or each child's collector would copy every page
        child = Child(run, link, test, arguments, output)
        ended = os.pidfd_open(child.pid)
        ready = wait([link, child.answers, ended])
        os.close(ended)
        if link in ready:  # pytest was killed
            os.killpg(child.pid, signal.SIGKILL)
            return
        try:
            link.send(child.result())
        except AssertionError as error:
            link.send(("failed", str(error)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
