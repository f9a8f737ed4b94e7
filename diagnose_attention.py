"""Measure a trained transformer's temporal shift, its reliance on critical nodes, and how its attention spreads.

python diagnose_attention.py --model_name DiffDyG --dataset_name synthetic
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS, Diagnosis, Saved


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, (*RUN_FLAGS, Saved, Diagnosis))

    from commands.diagnose_attention import diagnose_attention

    print(diagnose_attention(flags))


if __name__ == "__main__":
    sys.exit(run_command(main))
