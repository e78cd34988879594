"""Checks that each folder of lib/src includes only the folders below it. lib/CMakeLists.txt has their order."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LIB = Path(__file__).resolve().parent.parent / "lib"


def violations(lib: Path) -> Iterator[str]:
    (listed,) = re.findall(r"^set\(folders (.*?)\)", (lib / "CMakeLists.txt").read_text(), re.MULTILINE | re.DOTALL)
    folders = listed.split()
    for file in sorted(path for path in (lib / "src").rglob("*") if path.is_file()):
        folder = file.relative_to(lib / "src").parts[0]
        if folder not in folders:
            yield f"{file}: lib/CMakeLists.txt does not list the folder {folder}"
            continue
        allowed = {"replaydb", *folders[: folders.index(folder) + 1]}  # the public headers lie below all
        for number, line in enumerate(file.read_text().splitlines(), 1):
            included = re.match(r'\s*#\s*include\s*(["<])([^/">]+)/', line)
            is_ours = included and (included[1] == '"' or included[2] in folders)
            if included and is_ours and included[2] not in allowed:
                yield f"{file}:{number}: {folder}/ may not include {included[2]}/, which is not below it"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]) if sys.argv[1:] else LIB)) or None)
