"""In CI, a skip that conftest.py does not expect fails the run, so that no test quietly stops running."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("skip", "code"),
    [
        ("def test_it(): pytest.skip('run by tools/dev package')", 0),
        ("def test_it(): pytest.skip('no such disk')", 1),
        ("pytest.skip('no such library', allow_module_level=True)", 1),
    ],
)
def test_ci_prints_each_skip_and_fails_on_an_unexpected_one(tmp_path, skip, code):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "test_packaging.py").write_text(f"import pytest\n{skip}\n")
    (tmp_path / "test_other.py").write_text("def test_it(): pass\n")
    environment = {**os.environ, "CI": "true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "xdist", "-n1"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == code and skip.split("'")[1] in done.stdout
