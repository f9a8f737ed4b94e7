"""Predictions in the user's own ids and times."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer, check_finite
from models.base import NodeEncoder
from preprocessing.ids import IDS_FILE, NodeIds
from preprocessing.later_rows import LaterRows
from preprocessing.settings import Reading
from serving.live_model import LiveModel
from serving.saved_folder import HISTORY, read_history, write_history
from training.checkpoints import RECORD, TENSORS, Checkpoint, copied, prefixed, write_tensors
from training.experiment import Data
from training.saved_runs import dataset_of, scoring_precision
from training.settings import Protocol, Selection
from utils.data.datasets import Dataset, trim_zero_columns
from utils.data.events import Events
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError
from utils.files import staged_folder, write_json
from utils.sampling.temporal_graph import TemporalGraph
from utils.settings import build

_PAIRS_PER_ROUND = 2**20


class Predictor:
    """A trained model and every event that it knows. `diffdyg.train` and `diffdyg.load` return one.

    Scores are probabilities for learned models, and the plain score for EdgeBank and the heuristics. They suit
    ranking: training showed one negative per event, so they are not the chance that an event happens.
    """

    def __init__(self, checkpoint: Checkpoint, selection: Selection, dataset: Dataset | None = None) -> None:
        self.checkpoint, self.results = checkpoint, list[dict[str, Any]]()
        runtime, later = Runtime.choose(selection.gpu, scoring_precision(selection)), None
        self.model = checkpoint.model(runtime.device)
        if (checkpoint.folder / HISTORY).exists():
            dataset, later = read_history(checkpoint)
            self.ids = NodeIds.read(checkpoint.folder)
        else:
            dataset = dataset or dataset_of(checkpoint, selection)
            has_ids = dataset.folder is not None and (dataset.folder / IDS_FILE).exists()
            self.ids = NodeIds.read(dataset.folder) if dataset.folder and has_ids else _numbers_as_ids(dataset)
            # Two nodes that never get events stand in for unknown ids, so that asking about one changes nothing.
            self.ids.add_unnamed(2)
        self._dataset, self._rows = dataset, LaterRows(dataset)

        splits = Data(dataset, build(Protocol, checkpoint.record["settings"]["protocol"]), runtime.device).splits
        (past,) = dataset.graphs(runtime.device, dataset.events)
        past.reseed(checkpoint.seed)
        if later is not None:
            past.append(later[0].to(runtime.device), later[1])
        parts = [splits.train, splits.validation, splits.test]
        self._served = LiveModel(Scorer(self.model, past, runtime), parts, checkpoint.seed)
        self._served.reserve(len(self.ids))

        events, gaps = dataset.events, dataset.events.time.diff()
        self._tick = float(gaps[gaps > 0].min())
        self._has_self_loops = bool((events.src == events.dst).any())
        self._two_sided = self.ids.bipartite or not torch.isin(events.src.unique(), events.dst.unique()).any()

    @property
    def _past(self) -> TemporalGraph:
        return self._served.past

    @property
    def _last_time(self) -> float:
        return float(self._past.events.time[-1])

    def _time(self, time: Any) -> float:
        """By default one tick after the last event, a tick being the dataset's smallest gap."""
        if time is None:
            return max(self._last_time + self._tick, float(np.nextafter(self._last_time, np.inf)))
        return float(self._rows.times(time)[0])

    def _nodes(self, names: Sequence[str], destination: bool) -> Tensor:
        stand_in = self._dataset.num_nodes + 1 + destination
        return torch.tensor([self.ids.find(name, destination) or stand_in for name in names], dtype=torch.long)

    def knows(self, node: Any, destination: bool = False) -> bool:
        """Whether the id has been seen; in a bipartite graph, as a source unless `destination`."""
        return bool(self.ids.find(self._rows.ids(node, "id")[0], destination))

    def _score(self, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        return check_finite(self._served.score(src, dst, time), src, dst, time) if len(src) else time

    def _reported(self, scores: Tensor) -> np.ndarray:
        return (scores.sigmoid() if self.model.returns_logits else scores).numpy()

    def _score_names(self, sources: Sequence[str], destinations: Sequence[str], time: Tensor) -> np.ndarray:
        src, dst = self._nodes(sources, False), self._nodes(destinations, True)
        if not self.ids.bipartite:  # an unknown id paired with itself is one node
            dst = torch.where(
                torch.tensor([a == b for a, b in zip(sources, destinations, strict=True)], dtype=torch.bool), src, dst
            )
        return self._reported(self._score(src, dst, time))

    def score(self, sources: Any, destinations: Any, times: Any = None) -> np.ndarray:
        """A score for each (source, destination, time). Any of the three may be one value for all."""
        names = self._rows.ids(sources, "source"), self._rows.ids(destinations, "destination")
        time = np.array([self._time(None)]) if times is None else self._rows.times(times)
        lengths = [len(names[0]), len(names[1]), len(time)]
        if len(set(lengths) - {1}) > 1:
            raise DiffDyGError("There are {} sources, {} destinations and {} times. They must match.".format(*lengths))
        count = next((length for length in lengths if length != 1), 1)
        sources, destinations = (side * count if len(side) == 1 else side for side in names)
        return self._score_names(sources, destinations, torch.from_numpy(time).expand(count).contiguous())

    def score_table(self, rows: Any, at: Any = None, **reading: Any) -> pd.DataFrame:
        """Scores for a file or DataFrame of sources, destinations and, if it has them, times; else at the time `at`."""
        sources, destinations, time = self._rows.queries(rows, build(Reading, reading))
        if time is not None and at is not None:
            raise DiffDyGError("The rows have their own times, so another one cannot be given.")
        time = np.full(len(sources), self._time(at)) if time is None else time
        moments, index = np.unique(time, return_inverse=True)
        shown = np.array([self._rows.clock.show(moment) for moment in moments], dtype=object)[index]
        scores = self._score_names(sources, destinations, torch.from_numpy(time))
        return pd.DataFrame({"source": sources, "destination": destinations, "time": shown, "score": scores})

    def sources_in(self, rows: Any, **reading: Any) -> list[str]:
        """The distinct ids in a file's source column."""
        return list(dict.fromkeys(self._rows.sources(rows, build(Reading, reading))))

    def _active(self, time: float, end: str | None) -> Tensor:
        """The nodes with an event before the time, as "src" or "dst" or either."""
        moment = torch.tensor([time], dtype=torch.float64, device=self._past.device)
        events = self._past.events[: int(self._past.count_before(moment))]
        return (torch.bincount(getattr(events, end)).nonzero()[:, 0] if end else events.nodes()).cpu()

    def top_k(self, sources: Any = None, k: int = 10, time: Any = None, exclude_seen: bool = False) -> pd.DataFrame:
        """The k best destinations of one source, several, or (None) all: columns source, rank, destination, score.

        Candidates are the nodes active before the time; in a two-sided graph, only destinations.
        """
        if not isinstance(k, int | np.integer) or k < 1:
            raise DiffDyGError(f"k must be a positive whole number, not {k!r}.")
        moment = self._time(time)
        if sources is None:
            sources = [self.ids.names[node - 1] for node in self._active(moment, "src").tolist()]
        names, candidates = self._rows.ids(sources, "source"), self._active(moment, "dst" if self._two_sided else None)
        step, found = max(1, _PAIRS_PER_ROUND // max(len(candidates), 1)), list[tuple[str, int, str, float]]()
        for start in range(0, len(names), step):
            src, dst = torch.broadcast_tensors(self._nodes(names[start : start + step], False)[:, None], candidates)
            times = torch.full(src.shape, moment, dtype=torch.float64)
            allowed = (src != dst) | self._has_self_loops
            if exclude_seen:
                query = (column.to(self._past.device) for column in (src, dst, times))
                allowed &= self._past.pair_history(*query).size.cpu() == 0
            scores = torch.full_like(times, -torch.inf).masked_scatter_(
                allowed, self._score(src[allowed], dst[allowed], times[allowed])
            )
            best, columns = (part[:, :k] for part in scores.sort(descending=True, stable=True))
            row, rank = best.isfinite().nonzero().unbind(1)
            nodes, reported = candidates[columns[row, rank]].tolist(), self._reported(best[row, rank])
            found += zip(
                [names[start + r] for r in row.tolist()],
                (rank + 1).tolist(),
                [self.ids.names[n - 1] for n in nodes],
                reported,
                strict=True,
            )
        return pd.DataFrame(found, columns=["source", "rank", "destination", "score"])

    def embeddings(self, time: Any = None) -> pd.DataFrame:
        """A row for every node active before the time, for models whose embedding does not depend on a partner."""
        model, moment = self.model, self._time(time)
        if not isinstance(model, NodeEncoder):
            raise DiffDyGError(
                f"{self.checkpoint.spec.name} has no embedding of a node on its own. GraphMixer, TGAT, TGN, JODIE and "
                "DyRep have."
            )
        nodes = self._active(moment, None)
        if not len(nodes):
            raise DiffDyGError("No node has an event before that time.")
        times = torch.full(nodes.shape, moment, dtype=torch.float64)
        table = self._served.map(
            lambda node, _, when: model.embed_nodes(self._past, node, when).float(), nodes, nodes, times
        )
        labels = {"node": [self.ids.names[node - 1] for node in nodes.tolist()]}
        if self.ids.is_destination is not None:
            labels["side"] = [("source", "destination")[self.ids.is_destination[node - 1]] for node in nodes.tolist()]
        return pd.concat([pd.DataFrame(labels), pd.DataFrame(table.numpy()).add_prefix("z")], axis=1)

    def observe(self, events: Any, features: Any = None, **reading: Any) -> None:
        """Add events, from a file, DataFrame or list of rows, to the history. The weights do not change.

        An imported dataset's feature columns are read from the rows; any other dataset's come as the array
        `features`. If a row is bad, or older than the last event known, nothing is added.
        """
        sources, destinations, time, encoded, _ = self._rows.events(events, features, build(Reading, reading))
        if (late := time < self._last_time).any():
            raise DiffDyGError(f"row {late.argmax() + 1}: it is older than the last event known. Nothing was added.")
        order = time.argsort(kind="stable")
        rows, ids = torch.from_numpy(encoded[order]), self.ids
        pairs = [(sources[row], destinations[row]) for row in order]
        ends = [(ids.find(a, False) or ids.add(a, False), ids.find(b, True) or ids.add(b, True)) for a, b in pairs]
        src, dst = torch.tensor(ends, dtype=torch.long).view(-1, 2).unbind(1)
        self._served.reserve(len(ids))
        edges = len(self._past) + 1 + torch.arange(len(src))
        self._served.append(Events(src, dst, torch.from_numpy(time[order]), edges), trim_zero_columns(rows))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write one folder with the model, its ids and all its events, which `diffdyg.load` opens anywhere."""
        folder, dataset = Path(path).expanduser().resolve(), self._dataset
        held = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
        if held and not (HISTORY in held and held <= {RECORD, TENSORS, HISTORY, IDS_FILE}):
            raise DiffDyGError(f"{folder} holds other files than a saved predictor's. Choose a new folder.")
        if held and not overwrite and folder != self.checkpoint.folder.resolve():
            raise DiffDyGError(f"{folder} holds another saved model. Choose a new folder, or ask to overwrite it.")
        with staged_folder(folder) as staging:
            record = self.checkpoint.record
            write_json(staging / RECORD, record | {"data": record["data"] | {"folder": None}})
            write_tensors(
                staging / TENSORS,
                copied(prefixed("weights", self.model.state_dict()) | prefixed("state", self._served.trained_state)),
            )
            write_history(staging, dataset, self._past)
            self.ids.write(staging)
        self.checkpoint = Checkpoint.open(folder)
        return folder


def _numbers_as_ids(dataset: Dataset) -> NodeIds:
    return NodeIds([str(node) for node in range(1, dataset.num_nodes + 1)])
