"""Run a script of a DyGLib checkout, unchanged, in this project's environment.

python benchmarks/dyglib_checkout.py ../DyGLib/train_link_prediction.py --model_name JODIE --dataset_name uci
"""

import os
import random
import runpy
import sys
import types
from pathlib import Path


def use_checkout(checkout: Path) -> None:
    """From here on, `utils` and `models` are DyGLib's."""
    sys.path.insert(0, str(checkout))
    for package in ("utils", "models"):
        # The checkout's folders have no __init__.py, so our installed packages of these names would win on any path.
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(checkout / package)]
    sample = random.sample  # DyGLib samples from a set, which Python 3.11 refuses
    random.sample = lambda population, k: sample(tuple(population), k)  # type: ignore[assignment, misc]


if __name__ == "__main__":
    del sys.argv[0]
    use_checkout(Path(sys.argv[0]).resolve().parent)
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # it reads back the pickles that it has just written
    runpy.run_path(sys.argv[0], run_name="__main__")
