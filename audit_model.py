"""Check that a model's scores depend on nothing but the query and earlier events. Exits with 1 if they do not.

python audit_model.py --model_name TGN --dataset_name synthetic
"""

import sys
from collections.abc import Sequence

from commands.parsing import parse_flags, run_command
from training.settings import RUN_FLAGS, Saved


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(argv, __doc__, (*RUN_FLAGS, Saved))

    from commands.audit_model import audit_model

    passed, report = audit_model(flags)
    print(report)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(run_command(main))
