"""Each way to install from source, outside the checkout. They take minutes, so `tools/dev package` runs them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import ROOT
from support.rootless import run_as_nobody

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
def test_a_user_without_root_builds_it_in_a_conda_environment(tmp_path):
    micromamba, prefix = Path(shutil.which("micromamba")).resolve(), tmp_path / "env"
    run(micromamba, "create", "--quiet", "--yes", "--always-copy", "-p", prefix, "--file", ROOT / "environment.yml")
    requirements = ("-r", ROOT / "tools/requirements/wheel.txt")
    run(prefix / "bin/python", "-m", "pip", "download", "--quiet", "--dest", tmp_path / "index", *requirements)
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    shutil.copy(micromamba, tmp_path / "micromamba")
    (tmp_path / "job.py").write_text(MAIN_JOB)
    script = f"""
    (cd clone && ../micromamba run --prefix {prefix} pip install --quiet .)
    rm -r clone
    env/bin/python job.py
    env/bin/replaydb info store
    """
    printed = run_as_nobody(
        script, tmp_path, PIP_NO_INDEX=1, PIP_FIND_LINKS=tmp_path / "index", SKBUILD_CMAKE_BUILD_TYPE="None"
    )
    assert f"{prefix}/lib/liblmdb.so" in printed and "next_obs" in printed


@slow
def test_the_sdist_installs(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path / "dist", ROOT)
    assert str(tmp_path / "env") in install_and_use(*(tmp_path / "dist").glob("*.tar.gz"), tmp_path)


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


def configure(folder, *options, **variables):
    command = ["cmake", "-S", ROOT, "-B", folder / "build", *options]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_missing_libraries_stop_the_build_with_both_remedies(tmp_path):
    done = configure(tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY")
    assert done.returncode != 0
    assert "sudo apt-get install liblmdb-dev liblz4-dev libjpeg-dev liburing-dev libpng-dev\n" in done.stderr
    assert "conda install -c conda-forge lmdb=0.9 lz4-c libjpeg-turbo liburing libpng\n" in done.stderr


def test_an_active_conda_environment_comes_first_and_its_lmdb_must_be_0_9(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/lmdb.h").write_text("#define MDB_VERSION_MAJOR\t1\n")
    done = configure(tmp_path, CONDA_PREFIX=str(tmp_path))
    assert done.returncode != 0
    assert f"{tmp_path}/include/lmdb.h is not of LMDB 0.9" in " ".join(done.stderr.split())
    assert "conda install -c conda-forge lmdb=0.9\n" in done.stderr and "apt-get" not in done.stderr
