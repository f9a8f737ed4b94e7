"""Train a model to predict links. `--help` lists the flags."""

from commands.parsing import run_command
from commands.train_link_prediction import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
