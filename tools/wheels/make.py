"""Builds self-contained manylinux wheels. `tools/dev wheels` runs it, and then tries them."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from environments import ROOT, TARGETS, WORK, arm_root, python_for, toolchain

# What is linked, bundled or compiled in, as conda-forge and Debian call it.
LIBRARIES = {
    "lmdb": "liblmdb0",
    "lz4-c": "liblz4-1",
    "libjpeg-turbo": "libjpeg62-turbo",
    "liburing": "liburing2",
    "libpng": "libpng16-16",
    "xxhash": "libxxhash-dev",
    "fmt": "libfmt-dev",
    "nlohmann_json": "nlohmann-json3-dev",
    "cli11": "libcli11-dev",
    "libboost-headers": "libboost1.74-dev",
}


def _run(*command: object, variables: Mapping[str, object]) -> None:
    ours = {name: str(value) for name, value in variables.items()}
    theirs = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "CMAKE_ARGS"))}
    subprocess.run([str(word) for word in command], env=theirs | {"CXXFLAGS": "", "LDFLAGS": ""} | ours, check=True)


def _conda_licences(prefix: Path, package: str) -> list[Path]:
    records = (json.loads(file.read_text()) for file in (prefix / "conda-meta").glob(f"{package}-*.json"))
    (folder,) = (Path(record["extracted_package_dir"]) for record in records if record["name"] == package)
    return [file for file in (folder / "info/licenses").rglob("*") if file.is_file()]


def _gather(licences: dict[str, list[Path]], python: Path, folder: Path) -> None:
    (packages,) = python.parents[1].glob("lib/python3.1?/site-packages")
    licences["nanobind"] = [*packages.glob("nanobind-*.dist-info/**/LICENSE*")]
    licences["robin_map"] = [*packages.glob("nanobind/ext/robin_map/**/robin_growth_policy.h")]
    for name, files in licences.items():
        if not files:
            sys.exit(f"Found no licence of {name}. If micromamba's cache was cleaned, delete {WORK}, and run again.")
        (folder / name).mkdir(parents=True)
        for file in files:
            text = file.read_text(errors="replace")
            if file.suffix == ".h":  # its licence is its first comment
                (folder / name / "LICENSE").write_text(text[: text.index("*/") + 2])
            else:
                (folder / name / file.name).write_text(text)


def _build(target: str, output: Path, build_type: str) -> None:
    is_arm = target == "aarch64"
    python = python_for("3.11" if is_arm else target)
    _run(python, "-m", "pip", "install", "-qq", "-r", ROOT / "tools/requirements/wheel.txt", variables={})
    settings = {"cmake.build-type": build_type, "build-dir": WORK / f"{'aarch64' if is_arm else 'x86_64'}-{build_type}"}
    # Old systems have an old C++ library. Hiding ours keeps it apart from the one that torch and others load.
    variables: dict[str, object] = {"LDFLAGS": "-static-libstdc++ -Wl,--exclude-libs,ALL"}
    if is_arm:
        root = arm_root([*LIBRARIES.values()])
        libraries = root / "usr/lib/aarch64-linux-gnu"
        variables |= {"CXX": "aarch64-linux-gnu-g++", "_PYTHON_HOST_PLATFORM": "linux-aarch64"}
        variables["SETUPTOOLS_EXT_SUFFIX"] = ".cpython-311-aarch64-linux-gnu.so"
        defines = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": "aarch64", "CMAKE_SYSROOT": root}
        defines["Python_INCLUDE_DIR"] = root / "usr/include/python3.11"
        licences = {name: [root / f"usr/share/doc/{package}/copyright"] for name, package in LIBRARIES.items()}
        licences["libstdc++"] = [root / "usr/share/doc/gcc-12-base/copyright"]
    else:
        prefix = toolchain()
        libraries = prefix / "lib"
        variables |= {"CXX": prefix / "bin/x86_64-conda-linux-gnu-g++", "CONDA_PREFIX": prefix}
        defines = {}
        licences = {name: _conda_licences(prefix, name) for name in LIBRARIES}
        licences["libstdc++"] = [*prefix.glob("share/licenses/libstdc++/*")]
        settings |= {"wheel.py-api": "cp312"} if target == "3.12" else {}
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        _gather(licences, python, Path(scratch, "licences"))
        defines["REPLAYDB_LICENCES"] = Path(scratch, "licences")
        settings |= {f"cmake.define.{name}": value for name, value in defines.items()}
        # The library's objects serve every Python, but what CMake has found out about the last one does not.
        Path(str(settings["build-dir"]), "CMakeCache.txt").unlink(missing_ok=True)
        options = [f"-C{name}={value}" for name, value in settings.items()]
        wheel = ["wheel", "-qq", "--no-deps", "--no-build-isolation", "-w", scratch, *options, ROOT]
        _run(python, "-m", "pip", *wheel, variables=variables)
        tag = "auto" if is_arm else TARGETS[target].rpartition("-")[2]  # it takes only this machine's tags by name
        repair = ["repair", "--plat", tag, "--only-plat", "-w", output, *Path(scratch).glob("*.whl")]
        _run("auditwheel", *repair, variables={"AUDITWHEEL_LD_LIBRARY_PATH": libraries})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--unoptimised", action="store_true", help="quicker, for trying the packaging alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"{min(unknown)!r} is none of {', '.join(TARGETS)}")
    if not shutil.which("micromamba"):
        sys.exit("Wheels are built with conda-forge's compiler. Install micromamba, and put it on the PATH.")
    for target in arguments.targets or TARGETS:
        print(f"Building the wheel for {target}", flush=True)
        _build(target, arguments.output, "None" if arguments.unoptimised else "Release")


if __name__ == "__main__":
    main()
