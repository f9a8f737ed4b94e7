"""Run what the DiffDyG paper's tables need, and print them beside the published figures.

python reproduce_paper.py --table 6
python reproduce_paper.py --table 6 --models EdgeBank Heuristic --datasets synthetic
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from experiments.settings import Reproduction
from training.settings import RUN_FLAGS


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, (Reproduction, *RUN_FLAGS))

    from experiments.reproduce import reproduce

    text, failures = reproduce(flags)
    print(text, end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(run_command(main))
