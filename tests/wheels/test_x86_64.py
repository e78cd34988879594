"""The wheels for x86-64 work on a minimal system, for a user without root or a compiler."""

import json
import re
import shutil
import subprocess

import pytest
from environments import ROOT, python_for, toolchain

from support.rootless import run_as_nobody

EXAMPLE = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[1]
# No library comes from the system but those that every manylinux system has.
WHERE_FROM = """
import os
with open("/proc/self/maps") as maps:
    files = {line.split()[-1] for line in maps if any(name in line for name in ("lmdb", "lz4", "jpeg", "uring"))}
assert len(files) == 4 and all("replaydb.libs" in file for file in files), files
print(os.confstr("CS_GNU_LIBC_VERSION"))
"""


@pytest.mark.parametrize(
    ("target", "version"), [("3.10", "3.10"), ("3.11", "3.11"), ("3.12", "3.12"), ("3.12", "3.13")]
)
def test_a_user_with_no_root_and_no_compiler_runs_the_example(wheel_of, target, version, tmp_path):
    python, old_glibc = python_for(version), toolchain() / "x86_64-conda-linux-gnu/sysroot/lib64"
    subprocess.run([python, "-m", "pip", "download", "-qq", "--dest", tmp_path, wheel_of(target)], check=True)
    shutil.copy(toolchain() / "lib/libstdc++.so.6", tmp_path)  # for NumPy: Debian's needs a newer glibc
    (tmp_path / "example.py").write_text(EXAMPLE + WHERE_FROM)
    script = f"""
    {python} -m venv env
    env/bin/pip install --quiet --no-index --find-links . replaydb
    env/bin/python example.py > new.txt
    env/bin/replaydb info --json runs/example > new.json
    env/bin/replaydb-convert --help
    old="{old_glibc}/ld-linux-x86-64.so.2 --library-path {old_glibc}:{python.parents[1]}/lib:{tmp_path}"
    PYTHONPATH=env/lib/python{version}/site-packages $old {python} example.py > old.txt
    $old env/lib/python{version}/site-packages/replaydb/_command info --json runs/example > old.json
    {python} -m pip install --quiet --user --no-index --find-links . replaydb
    .local/bin/replaydb verify runs/example
    """
    assert "usage" in run_as_nobody(script, tmp_path, [python.parents[1], old_glibc])
    new, old = ((tmp_path / name).read_text() for name in ("new.txt", "old.txt"))
    assert new.startswith("(32, 84, 84)") and old.startswith("(32, 84, 84)") and old.endswith("glibc 2.28\n")
    assert [json.loads((tmp_path / name).read_text())["steps"] for name in ("new.json", "old.json")] == [100, 200]
