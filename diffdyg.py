"""DiffDyG's Python API, and the `diffdyg` command.

    predictor = diffdyg.train("DiffDyG", "synthetic", num_epochs=5)
    predictor.top_k("17", k=10)

Names load on first use, so that `diffdyg --help` does not wait for torch.
"""

import importlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from commands.parsing import run_command
from utils.errors import DiffDyGError, UnknownIdWarning, unknown_name
from utils.settings import Option
from utils.version import VERSION as __version__

if TYPE_CHECKING:
    from commands.api import evaluate, load, preprocess, train
    from models.base import DataShape, LinkPredictor, NodeEncoder, PairEncoder, Reason, Shortlister, Stateful
    from models.layers.attention import Attention
    from models.layers.basic import FeatureLinear
    from models.layers.node_embedding import NodeEmbedding
    from models.layers.sequences import SequenceEncoder
    from models.layers.time_encoding import TimeEncoder
    from models.registry import register
    from serving.predictor import Predictor
    from utils.data.events import Events
    from utils.device.skipping import Layout
    from utils.sampling.temporal_graph import Neighbors, TemporalGraph

__all__ = [
    "Attention", "DataShape", "DiffDyGError", "Events", "FeatureLinear", "Layout", "LinkPredictor", "Neighbors",
    "NodeEmbedding", "NodeEncoder", "Option", "PairEncoder", "Predictor", "Reason", "SequenceEncoder", "Shortlister",
    "Stateful", "TemporalGraph", "TimeEncoder", "UnknownIdWarning", "__version__", "evaluate", "load", "preprocess",
    "register", "train",
]  # fmt: skip

# Searched in this order, so that a model file does not import the training code.
_HOMES = (
    "utils.sampling.temporal_graph", "utils.device.skipping", "models.base", "models.registry", "models.layers.basic",
    "models.layers.node_embedding", "models.layers.sequences", "models.layers.time_encoding", "commands.api",
)  # fmt: skip

COMMANDS = {
    "preprocess_data": "turn your own events into a dataset",
    "train_link_prediction": "train a model and score it",
    "evaluate_link_prediction": "score a trained model again, or by ranking",
    "predict_links": "score links or find the best destinations",
    "train_node_classification": "train a node classifier",
    "evaluate_node_classification": "score a node classifier",
    "diagnose_attention": "measure shift, critical nodes and attention",
    "audit_model": "check a model for leaks",
    "tune_model": "search for a model's best settings",
    "compare_models": "compare models in a table for a paper",
    "list_runs": "list the trained runs and their settings",
    "reproduce_paper": "run and print the paper's tables",
}


def _import(module: str) -> Any:
    # Installed, this file is the package and everything else is inside it.
    return importlib.import_module(f"{__package__}.{module}" if __package__ else module)


def __getattr__(name: str) -> Any:
    for module in map(_import, _HOMES if name in __all__ else ()):
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'diffdyg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


def main(argv: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else list(argv)) or ["--help"]

    def dispatch() -> int | None:
        if command == "--version":
            print(__version__)
        elif command in ("-h", "--help"):
            listed = "".join(f"\n  {name:30}{purpose}" for name, purpose in COMMANDS.items())
            print(f"usage: diffdyg COMMAND [flags]\n{listed}\n\ndiffdyg COMMAND --help lists a command's flags.")
        elif command.removesuffix(".py") in COMMANDS:
            sys.argv[0] = f"diffdyg {command}"
            status: int | None = _import(f"commands.{command.removesuffix('.py')}").main(rest)
            return status
        else:
            raise unknown_name("command", command, COMMANDS)
        return 0

    return run_command(dispatch)


if __name__ == "__main__":
    sys.exit(main())
