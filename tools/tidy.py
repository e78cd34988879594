"""Runs clang-tidy on a build folder's own sources. The unity files parse each header once per topic."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main(build: Path) -> int:
    commands = json.loads((build / "compile_commands.json").read_text())
    files = sorted({entry["file"] for entry in commands if "site-packages" not in entry["file"]})

    def check(file: str) -> bool:
        flags = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", "--extra-arg=-Wno-unknown-warning-option"]
        flags.append("--extra-arg=-Wthread-safety")
        run = subprocess.run(["clang-tidy", "-p", build, *flags, file], capture_output=True, text=True)
        if run.returncode:
            print(run.stdout, run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, files))
    print(f"clang-tidy: {sum(passed)} of {len(files)} units are clean")
    return 0 if files and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
