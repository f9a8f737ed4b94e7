"""Score a trained model again, or by ranking. `--help` lists the flags."""

from commands.evaluate_link_prediction import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
