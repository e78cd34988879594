"""Each wheel has a valid manylinux tag, and the licence of every library that it bundles."""

import subprocess
import zipfile

import pytest
from environments import TARGETS
from make import LIBRARIES

pytestmark = pytest.mark.parametrize("target", TARGETS)


def test_auditwheel_confirms_the_tag(wheel_of, target):
    report = " ".join(subprocess.check_output(["auditwheel", "show", wheel_of(target)], text=True).split())
    granted = report.partition('consistent with the following platform tag: "')[2].partition('"')[0]
    (_, _, needed, processor), (_, _, claimed, wanted) = (tag.split("_", 3) for tag in (granted, TARGETS[target]))
    assert processor == wanted and int(needed) <= int(claimed)


def test_each_library_comes_with_its_licence(wheel_of, target):
    with zipfile.ZipFile(wheel_of(target)) as wheel:
        files = {entry.filename: entry.file_size for entry in wheel.infolist() if not entry.is_dir()}
    bundled = {name.split("/")[1].split("-")[0] for name in files if name.startswith("replaydb.libs/")}
    assert bundled == {"liblmdb", "liblz4", "libjpeg", "liburing", "libpng16"}
    licensed = {name.split("/")[2] for name, size in files.items() if ".dist-info/licenses/" in name and size > 500}
    assert licensed == {"LICENSE", *LIBRARIES, "libstdc++", "nanobind", "robin_map"}
