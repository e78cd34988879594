"""Each way to install, outside the checkout. These builds take minutes, so `tools/dev package` runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Unoptimised, since only the packaging is in question.
QUICK = {**os.environ, "SKBUILD_CMAKE_BUILD_TYPE": "None", "CMAKE_BUILD_PARALLEL_LEVEL": "2"}
MAIN_JOB = """
import numpy as np, replaydb
with replaydb.open("store", capacity=100) as store:
    store.extend(obs=np.arange(150), next_obs=np.arange(1, 151))
batch = replaydb.open("store").sample(32)
assert (batch["next_obs"] == batch["obs"] + 1).all() and batch["obs"].min() >= 50
print(open("/proc/self/maps").read())
"""
slow = pytest.mark.skipif(not os.environ.get("REPLAYDB_PACKAGING"), reason="run by tools/dev package")


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, env=QUICK, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_and_use(source, folder):
    """Returns the files that the process had mapped."""
    run(sys.executable, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--quiet", source)
    mapped = run(folder / "env/bin/python", "-c", MAIN_JOB, cwd=folder)
    assert '"steps":100' in "".join(run(folder / "env/bin/replaydb", "info", "--json", folder / "store").split())
    assert "usage" in run(folder / "env/bin/replaydb-convert", "--help")
    return mapped


@slow
def test_a_repaired_wheel_built_from_the_sdist_brings_its_libraries(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    run(sys.executable, "-m", "auditwheel", "repair", "-w", tmp_path / "repaired", *(tmp_path / "dist").glob("*.whl"))
    mapped = install_and_use(*(tmp_path / "repaired").glob("*.whl"), tmp_path)
    libraries = [
        line
        for line in mapped.splitlines()
        if any(f"lib{name}" in line for name in ("lmdb", "lz4", "turbojpeg", "uring"))
    ]
    assert libraries
    assert all("replaydb.libs" in line for line in libraries)


@slow
def test_a_git_url_installs(tmp_path):
    assert str(tmp_path / "env") in install_and_use(f"git+file://{ROOT}", tmp_path)


@slow
def test_the_cpp_example_builds_against_the_installed_library(tmp_path):
    for source, build in ((ROOT, tmp_path / "library"), (ROOT / "examples/cpp", tmp_path / "example")):
        prefix = (f"-DCMAKE_INSTALL_PREFIX={tmp_path}", f"-DCMAKE_PREFIX_PATH={tmp_path}")
        run("cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=None", *prefix)
        run("cmake", "--build", build)
        run("cmake", "--install", build)
    assert "1000 steps stored" in run(tmp_path / "example/walk", cwd=tmp_path)
    assert "2000 steps stored" in run(tmp_path / "example/walk", cwd=tmp_path)
    assert "next_obs" in run(tmp_path / "bin/replaydb", "info", tmp_path / "runs/walk")


def test_missing_libraries_stop_the_build_with_the_install_command(tmp_path):
    hidden = (f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY")
    configure = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *hidden], capture_output=True, text=True)
    assert configure.returncode != 0
    assert "sudo apt-get install liblmdb-dev liblz4-dev libturbojpeg0-dev liburing-dev\n" in configure.stderr
