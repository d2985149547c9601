"""The lowest versions that pyproject.toml allows can be installed together, and gpuyard works on them."""

import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Between them these use every dependency, but for rattler, which only downloads, and a PostgreSQL server.
SOME_TESTS = (
    "tests/cli/test_entry.py",
    "tests/cli/test_check.py",
    "tests/engine/test_program.py",
    "tests/web/test_on_the_operator.py",
)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="old releases have no wheels for a newer Python")
def test_the_lowest_versions_work(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in dependency for dependency in dependencies)
    lowest = [dependency.replace(">=", "==") for dependency in dependencies]

    # What they depend on is at its pinned version, unless it is released in step with one of them.
    own = tuple(re.match(r"[\w-]+", dependency)[0] + end for dependency in dependencies for end in "=-")
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    (tmp_path / "others.txt").write_text("\n".join(pin for pin in pins if not pin.startswith(own)))

    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    options = ("--disable-pip-version-check", "--only-binary=:all:", "-c", tmp_path / "others.txt")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *options, *lowest)
    # After its own packages, it finds the checkout and the test tools.
    site = next(home.glob("lib/python*/site-packages"))
    (site / "rest.pth").write_text(f"{ROOT / 'operator'}\n{sysconfig.get_path('purelib')}\n")
    for command in ((), ("submit",), ("sandbox", "up")):  # an old typer fails only when it writes help
        run(python, "-m", "gpuyard", *command, "--help")
    run(python, "-m", "pytest", "-q", "-x", f"--basetemp={tmp_path / 'tests'}", *SOME_TESTS)
