#!/usr/bin/env bash
# Runs Python in the project's own environment, .venv, which it makes on first use.
#   ./run.sh train_link_prediction.py --model_name DiffDyG --dataset_name synthetic
#   ./run.sh test        ruff, mypy, the order of imports and the tests
# PYTHON names the Python that makes the environment.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
venv=$root/.venv
python=$venv/bin/python

fail() {
  echo "Error: $1" >&2
  exit 1
}

is_new_enough() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

make_environment() {
  local base=${PYTHON:-python3}
  is_new_enough "$base" ||
    fail "DiffDyG needs Python 3.11 or later, and $base is older or missing. Name one: PYTHON=python3.12 $0 ..."
  echo "Making a new $venv" >&2
  rm -rf "$venv"
  "$base" -m venv "$venv" >&2 ||
    fail "$base could not make $venv. On Debian and Ubuntu it needs a package: sudo apt install python3-venv"
}

install() { # the name of a marker file, then the extras
  is_new_enough "$python" || make_environment
  if ! cmp -s "$root/pyproject.toml" "$venv/$1"; then
    "$python" -m pip --version >/dev/null 2>&1 || make_environment
    echo "Installing into $venv. The first time, this downloads torch: several GB on Linux, with CUDA." >&2
    "$python" -m pip install torch==2.13.0 --editable "$root$2" >&2 ||
      fail "pip could not install the packages, for the reason above. The next run tries again."
    cp "$root/pyproject.toml" "$venv/$1"
  fi
}

if [ "${1:-}" = test ]; then
  shift
  install installed-for-tests "[dev]"
  cd "$root"
  "$python" -m ruff check .
  "$python" -m ruff format --check .
  "$python" -m mypy
  "$venv/bin/lint-imports"
  exec "$python" -m pytest --quiet --numprocesses auto --dist worksteal "$@"
fi
install installed ""
exec "$python" "$@"
