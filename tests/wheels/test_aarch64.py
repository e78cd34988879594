"""The wheel for aarch64 under qemu-user, with Debian's Python and none of replaydb's libraries."""

import shutil
import subprocess
import sys

import pytest
from environments import ROOT, arm_root

pytestmark = pytest.mark.parametrize("target", ["aarch64"])
LEFT_OUT = ["test_last_release", "tensors"]  # they need other tools
LEFT_OUT += ["test_peak_memory_stays_within_the_budget", "test_calls_leak_nothing"]  # they would measure the emulator


@pytest.fixture(scope="module")
def arm_python(wheel_of, tmp_path_factory):
    """A script that stands for the interpreter, in child processes too. The command's is beside it."""
    folder, root = tmp_path_factory.mktemp("arm"), arm_root()
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 26, 27, 28, 36)]
    options = ["-qq", "--target", folder / "site", "--python-version=3.11", "--only-binary=:all:", *platforms]
    packages = [wheel_of("aarch64"), "pytest", "pytest-timeout", "pytest-xdist", "pillow", "scipy"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
    (folder / "bin").mkdir()
    programs = {"python": root / "usr/bin/python3.11", "replaydb": folder / "site/replaydb/_command"}
    # Without -R, the emulator keeps a record of each page that was ever mapped, until the machine's memory is gone.
    emulator = f"qemu-aarch64 -cpu cortex-a72 -R 64G -L {root}"
    for name, program in programs.items():
        variables = f"PYTHONHOME={root}/usr PYTHONPATH={folder}/site:$PYTHONPATH"
        script = f'#!/bin/sh\n{variables} exec {emulator} -0 "$0" {program} "$@"\n'
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)
    python = folder / "bin/python"
    assert subprocess.check_output([python, "-c", "import os; print(os.uname().machine)"]) == b"aarch64\n"
    return python


def test_the_core_tests_pass(arm_python, target):
    chosen = " and ".join(f"not {name}" for name in LEFT_OUT)
    options = ["-q", "-n2", "--dist=loadfile", "--timeout=1200", "--durations=15", "-k", chosen]
    subprocess.run([arm_python, "-m", "pytest", *options, "tests/core"], cwd=ROOT, check=True)


@pytest.mark.parametrize("direction", ["to x86-64", "to aarch64"])
def test_stores_cross_between_the_architectures(arm_python, target, direction, tmp_path):
    writer, reader = (arm_python, sys.executable) if direction == "to x86-64" else (sys.executable, arm_python)
    tests = shutil.copytree(ROOT / "tests", tmp_path / "tests", ignore=shutil.ignore_patterns("format-2*"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    format_tests = tests / "core/compatibility/test_formats.py"
    write = ["env", f"PYTHONPATH={tests}", writer, format_tests, "fixtures/format-2"]
    subprocess.run(write, cwd=tests, check=True)
    subprocess.run([reader, "-m", "pytest", "-q", format_tests], cwd=tmp_path, check=True)
