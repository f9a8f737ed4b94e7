"""run.sh in a scratch copy, with a pretend Python that installs nothing and lists how it was called."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PRETEND_PYTHON = """#!/usr/bin/env bash
case "$1 $2 $3" in
  "-c "*) exec "{real}" -S -c "import sys; sys.version_info = (3, {minor}, 0); $2" ;;
  "-m venv "*)
    mkdir -p "$3/bin" && cp "$0" "$3/bin/python"
    {has_venv} || exit 1  # as on Debian, where a Python without pip is left behind
    touch "$3/bin/pip" && cp "$0" "$3/bin/lint-imports" ;;
  "-m pip --version") exec test -e "$(dirname "$0")/pip" ;;
  "-m pip install") echo "Downloading torch"; [ -z "$OFFLINE" ] || exit 1 ;;
esac
echo "$(basename "$0")" "$@" >> calls
"""


@pytest.fixture(autouse=True)
def _scratch_copy():
    for name in ("run.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, name)


def pretend_python(minor=11, has_venv=True):
    path = Path(f"python3.{minor}").absolute()
    path.write_text(PRETEND_PYTHON.format(real=sys.executable, minor=minor, has_venv=str(has_venv).lower()))
    path.chmod(0o755)
    return str(path)


def run_sh(python, *words, **environment):
    """The finished process, and the calls that succeeded."""
    Path("calls").write_text("")
    environment = os.environ | {"PYTHON": python, **environment}
    done = subprocess.run(["./run.sh", *words], env=environment, capture_output=True, text=True, check=False)
    return done, Path("calls").read_text().replace(os.getcwd(), ".").splitlines()


FIRST_RUN = ["python3.11 -m venv ./.venv", "python -m pip install torch==2.13.0 --editable .", "python train.py"]


def test_it_installs_once_and_says_how_much():
    python = pretend_python()
    done, calls = run_sh(python, "train.py")
    assert (done.returncode, done.stdout, calls) == (0, "", FIRST_RUN)
    assert done.stderr.index("several GB") < done.stderr.index("Downloading torch")
    assert run_sh(python, "train.py")[1] == FIRST_RUN[2:]
    Path("pyproject.toml").write_text("changed")
    assert run_sh(python, "train.py")[1] == FIRST_RUN[1:]


def test_an_old_or_missing_python_is_named_and_makes_nothing():
    for python in (pretend_python(10), "./absent"):
        done, calls = run_sh(python, "train.py")
        assert (done.returncode, calls) == (1, [])
        assert f"needs Python 3.11 or later, and {python} is older or missing" in done.stderr
        assert not Path(".venv").exists()


def test_a_missing_venv_package_is_named_and_installing_it_is_enough():
    done, _ = run_sh(pretend_python(has_venv=False), "train.py")
    assert done.returncode == 1
    assert "apt install python3-venv" in done.stderr
    assert run_sh(pretend_python(), "train.py")[1] == FIRST_RUN


@pytest.mark.parametrize("damage", ["too old", "its Python is gone"])
def test_a_broken_environment_is_made_again(damage):
    run_sh(pretend_python(), "train.py")
    Path(".venv/bin/python").unlink()
    Path(".venv/bin/python").symlink_to(pretend_python(10) if damage == "too old" else "absent")
    assert run_sh(pretend_python(), "train.py")[1] == FIRST_RUN


def test_a_failed_install_is_tried_again():
    done, calls = run_sh(pretend_python(), "train.py", OFFLINE="1")
    assert (done.returncode, calls) == (1, FIRST_RUN[:1])
    assert run_sh(pretend_python(), "train.py")[1] == FIRST_RUN[1:]


def test_the_checks_run_in_order():
    assert run_sh(pretend_python(), "test", "-k", "one")[1][1:] == [
        "python -m pip install torch==2.13.0 --editable .[dev]",
        "python -m ruff check .",
        "python -m ruff format --check .",
        "python -m mypy",
        "lint-imports",
        "python -m pytest --quiet --numprocesses auto --dist worksteal -k one",
    ]
