"""Search for a model's best settings. `--help` lists the flags."""

from commands.parsing import run_command
from commands.tune_model import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
