"""The compilers, interpreters and small systems that wheels are built and tried in. Each is made once, in build/."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "wheels"
AS_ROOT = ["sudo"] if os.geteuid() else []
# Each wheel's tags. That of Python 3.12 has the stable ABI, and so serves later versions too; nanobind has none before.
TARGETS = {
    "3.10": "cp310-cp310-manylinux_2_28_x86_64",
    "3.11": "cp311-cp311-manylinux_2_28_x86_64",
    "3.12": "cp312-abi3-manylinux_2_28_x86_64",
    "aarch64": "cp311-cp311-manylinux_2_36_aarch64",
}
_DEBIAN = "bookworm"


def _made(name: str, *command: object) -> Path:
    """`{}` in the command is the folder, and a Path an input. It is made again if interrupted, or if those change."""
    folder, done = WORK / name, WORK / f"{name}.done"
    words = [str(folder) if word == "{}" else str(word) for word in command]
    recipe = repr([*words, *(word.read_text() for word in command if isinstance(word, Path))])
    if not done.exists() or done.read_text() != recipe:
        WORK.mkdir(parents=True, exist_ok=True)
        subprocess.run([*(AS_ROOT if folder.exists() else ()), "rm", "-rf", "--one-file-system", folder], check=True)
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        done.write_text(recipe)
    return folder


def _conda(name: str, *packages: object) -> Path:
    return _made(name, "micromamba", "create", "--quiet", "--yes", "--prefix", "{}", "-c", "conda-forge", *packages)


def toolchain() -> Path:
    lz4 = "lz4-c=1.10.0=h5888daf_1"  # the next build of this version decompresses a tenth more slowly
    return _conda("toolchain", "--file", ROOT / "environment.yml", "gxx_linux-64=14", "sysroot_linux-64=2.28", lz4)


def python_for(version: str) -> Path:
    return _conda(f"python{version}", f"python={version}", "pip") / "bin/python"


def _mirror() -> list[str]:
    """The one that this machine uses if it is Debian, or else the tools' own default."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {_DEBIAN}", "Origin: Debian"]
    return subprocess.check_output(query, text=True).split()[:1]


def minimal_root() -> Path:
    return _made("minimal", *AS_ROOT, "debootstrap", "--variant=minbase", _DEBIAN, "{}", *_mirror())


def arm_root(libraries: Sequence[str] = ()) -> Path:
    """Debian's Python for arm64, only unpacked. With `libraries`, it has those and all that a build needs."""
    development = ["liblmdb-dev", "liblz4-dev", "libjpeg-dev", "liburing-dev", "libpng-dev", "libpython3-dev"]
    packages = ",".join(["python3", "libstdc++6", *libraries, *(development if libraries else ())])
    options = ["--quiet", "--variant=extract", "--arch=arm64", f"--include={packages}"]
    return _made("arm-build" if libraries else "arm-run", "mmdebstrap", *options, _DEBIAN, "{}", *_mirror())
