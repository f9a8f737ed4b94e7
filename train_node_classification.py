"""Train a node classifier. `--help` lists the flags."""

from commands.parsing import run_command
from commands.train_node_classification import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
