"""Check a model for leaks. `--help` lists the flags."""

from commands.audit_model import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
