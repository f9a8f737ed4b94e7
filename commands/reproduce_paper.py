"""Run what the DiffDyG paper's tables need, and print them beside the published figures.

python reproduce_paper.py --table 6
python reproduce_paper.py --table 6 --models EdgeBank Heuristic --datasets synthetic
"""

from collections.abc import Sequence

from commands.options import SHARED
from commands.parsing import parse_flags
from experiments.settings import Reproduction


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, (Reproduction, *SHARED))

    from experiments.reproduce import reproduce

    text, failures = reproduce(dict(flags))
    print(text, end="")
    return 1 if failures else 0
