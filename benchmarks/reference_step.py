"""Time a training step of a model's reference, by running its own script, unchanged, for a few batches.

    python benchmarks/reference_step.py ../TPNet/train_link_prediction.py --model_name TPNet --dataset_name uci \\
        --use_random_projection --load_best_configs

The script must be laid out like DyGLib's, and the flags after it are its own. As in speed.py, the steps are from the
middle of the training set.
"""

import argparse
import importlib
import os
import runpy
import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import timing
from benchmarks.dyglib_checkout import use_checkout
from utils.files import data_folder


def start_in_the_middle() -> None:
    loaders = importlib.import_module("utils.DataLoader")
    whole = loaders.get_idx_data_loader

    def second_half(indices_list: list[int], batch_size: int, shuffle: bool) -> object:
        return whole(indices_list[timing.training_starts(len(indices_list)).start :], batch_size, shuffle)

    vars(loaders)["get_idx_data_loader"] = second_half


def stop_after(steps: int) -> None:
    """The first step warms up, and only starts the clock."""
    ends = []

    def after_step(*_: object) -> None:
        ends.append(timing.now())
        if len(ends) > steps:
            median = statistics.median(after - before for before, after in pairwise(ends))
            print(f"\n{1000 * median:,.1f} ms a step")  # below the script's progress bar
            sys.exit()

    register_optimizer_step_post_hook(after_step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", default="", help="as for training; the benchmark must be there already")
    parser.add_argument("--steps", type=int, default=3, help="how many to take the median of")
    parser.add_argument("script", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    script, data = args.script.resolve(), data_folder(args.data_dir).resolve()
    sys.argv = [str(script), *args.flags]
    use_checkout(script.parent)
    start_in_the_middle()
    stop_after(args.steps)
    with tempfile.TemporaryDirectory() as folder:
        inner = Path(folder, "run")
        (inner / "logs").mkdir(parents=True)  # TPNet expects it
        for place in (inner, inner.parent):  # RepeatMixer looks in the folder above
            (place / "processed_data").symlink_to(data)
        os.chdir(inner)
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
