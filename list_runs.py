"""List the trained runs. `--help` lists the flags."""

from commands.list_runs import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
