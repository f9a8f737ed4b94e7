"""Run and print the paper's tables. `--help` lists the flags."""

from commands.parsing import run_command
from commands.reproduce_paper import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
