"""TorchRL's priority trees are a C++ extension, and its wheel's copy loads under only one release of torch."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import pathlib
import sys
from types import ModuleType

import torch.utils.cpp_extension


def import_data() -> ModuleType:
    """`torchrl.data`, with the extension compiled from the wheel's sources if need be. torch caches the build."""
    package = importlib.util.find_spec("torchrl")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'torchrl'")
    folder = pathlib.Path(package.origin).parent
    shipped = importlib.machinery.PathFinder.find_spec("torchrl._torchrl", [str(folder)])
    try:
        if shipped is not None:
            importlib.util.module_from_spec(shipped)
    except ImportError:
        os.environ["PATH"] += os.pathsep + str(pathlib.Path(sys.executable).parent)  # for ninja
        sources = [str(path) for path in sorted(folder.glob("csrc/*.cpp"))]
        sys.modules["torchrl._torchrl"] = torch.utils.cpp_extension.load("_torchrl", sources, extra_cflags=["-O3"])
    return importlib.import_module("torchrl.data")
