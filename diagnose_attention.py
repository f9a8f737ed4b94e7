"""Diagnose a transformer's attention. `--help` lists the flags."""

from commands.diagnose_attention import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
