"""Turn your own events into a dataset. `--help` lists the flags."""

from commands.parsing import run_command
from commands.preprocess_data import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
