#!/usr/bin/env bash
# Runs Python in the project's own environment, .venv, which it makes on first use.
#   ./run.sh train_link_prediction.py --model_name DiffDyG --dataset_name synthetic
#   ./run.sh test        ruff, mypy and the tests
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
python=$root/.venv/bin/python

install() { # the name of a marker file, then the extras
  if ! cmp -s "$root/pyproject.toml" "$root/.venv/$1"; then
    echo "Installing into $root/.venv" >&2
    [ -x "$python" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
    "$python" -m pip install --quiet torch==2.13.0 --editable "$root$2" >&2
    cp "$root/pyproject.toml" "$root/.venv/$1"
  fi
}

if [ "${1:-}" = test ]; then
  shift
  install installed-for-tests "[dev]"
  cd "$root"
  "$python" -m ruff check .
  "$python" -m ruff format --check .
  "$python" -m mypy
  exec "$python" -m pytest --quiet --numprocesses auto --dist worksteal "$@"
fi
install installed ""
exec "$python" "$@"
