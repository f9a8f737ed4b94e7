"""Compare models in a table. `--help` lists the flags."""

from commands.compare_models import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
