"""Score a node classifier. `--help` lists the flags."""

from commands.evaluate_node_classification import main
from commands.parsing import run_command

if __name__ == "__main__":
    raise SystemExit(run_command(main))
