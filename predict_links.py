"""Score links, or find the best destinations. `--help` lists the flags."""

from commands.parsing import run_command
from commands.predict_links import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
