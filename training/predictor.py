"""Predictions in the user's own ids and times."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer, check_finite
from models.base import NodeEncoder
from preprocessing.event_import import ROLES, one_time, read_times
from preprocessing.features import Feature, encode_features, read_values
from preprocessing.ids import IDS_FILE, NodeIds, read_ids
from preprocessing.options import Reading
from preprocessing.sources import as_column, is_temporal_data, open_source, temporal_data_frame
from preprocessing.table import BadRows, Source, Table
from preprocessing.times import clock_of
from training.checkpoints import RECORD, TENSORS, Checkpoint, copied, prefixed, write_tensors
from training.experiment import Data
from training.history import HISTORY, read_history, write_history
from training.saved_runs import dataset_of, scoring_precision
from training.served_model import ServedModel
from training.settings import Protocol, Selection
from utils.datasets import Dataset, trim_zero_columns
from utils.errors import DiffDyGError
from utils.events import Events
from utils.files import staged_folder, write_json
from utils.options import build, check_known
from utils.runtime import Runtime
from utils.temporal_graph import TemporalGraph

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
        self._dataset, self._clock, description = dataset, clock_of(dataset), dataset.description or {}
        self._features = [Feature(**feature) for feature in description.get("features", [])]
        self._columns, self._decimal = description.get("columns", {}), description.get("decimal", "auto")

        splits = Data(dataset, build(Protocol, checkpoint.record["settings"]["protocol"]), runtime.device).splits
        (past,) = dataset.graphs(runtime.device, dataset.events)
        past.reseed(checkpoint.seed)
        if later is not None:
            past.append(later[0].to(runtime.device), later[1])
        parts = [splits.train, splits.validation, splits.test]
        self._served = ServedModel(Scorer(self.model, past, runtime), parts, checkpoint.seed)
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
        return one_time(time, self._clock, "The time")

    def _names(self, ids: Any, role: str) -> list[str]:
        values = [ids] if np.ndim(ids) == 0 and not isinstance(ids, set | frozenset | range) else list(ids)
        values = [value.item() if isinstance(value, Tensor) else value for value in values]
        table = Table({0: as_column(values)}, np.arange(1, len(values) + 1), BadRows(f"The list of {role}s", "item"))
        names: list[str] = read_ids(table, 0, role).to_pylist()
        table.bad.check()
        return names

    def _nodes(self, names: Sequence[str], destination: bool) -> Tensor:
        stand_in = self._dataset.num_nodes + 1 + destination
        return torch.tensor([self.ids.find(name, destination) or stand_in for name in names], dtype=torch.long)

    def knows(self, node: Any, destination: bool = False) -> bool:
        """Whether the id has been seen; in a bipartite graph, as a source unless `destination`."""
        return bool(self.ids.find(self._names(node, "id")[0], destination))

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
        names = self._names(sources, "source"), self._names(destinations, "destination")
        if np.ndim(times) == 0:
            time = np.array([self._time(times)])
        else:
            table = Table(
                {0: as_column(np.asarray(times) if isinstance(times, Tensor) else times)},
                np.arange(1, len(times) + 1),
                BadRows("The list of times", "item"),
            )
            time = self._clock.elapsed(read_times(table, 0, self._clock, self._decimal)[0])
            table.bad.check()
        lengths = [len(names[0]), len(names[1]), len(time)]
        if len(set(lengths) - {1}) > 1:
            raise DiffDyGError("There are {} sources, {} destinations and {} times. They must match.".format(*lengths))
        count = next((length for length in lengths if length != 1), 1)
        sources, destinations = (side * count if len(side) == 1 else side for side in names)
        return self._score_names(sources, destinations, torch.from_numpy(time).expand(count).contiguous())

    def _open(
        self, rows: Any, flags: dict[str, Any], roles: Sequence[str], optional: Sequence[str] = ()
    ) -> tuple[Source, dict[str, int], Reading]:
        check_known(flags, Reading)
        reading = build(Reading, {"decimal": self._decimal, "date_order": self._clock.date_order}, flags)
        rows, typed = (
            temporal_data_frame(rows) if is_temporal_data(rows) else rows,
            {role: getattr(reading, role) for role in roles},
        )
        needed, names = len(roles) - len(optional), [*typed.values(), *self._columns.values()]
        source = open_source(rows, reading.encoding, names, needed, only_ids=needed < len(ROLES))
        if not source.has_header:  # laid out as the imported file was, if that had no header either
            fits = all(name.isdecimal() and int(name) < len(source.names) for name in self._columns.values())
            typed = {role: name or self._columns.get(role, "") * fits for role, name in typed.items()}
        return source, source.roles(typed, optional, self._columns), reading

    def _read_times(self, table: Table, position: int, reading: Reading) -> np.ndarray:
        clock = replace(self._clock, date_order=reading.date_order)
        return clock.elapsed(read_times(table, position, clock, reading.decimal)[0])

    def score_table(self, rows: Any, at: Any = None, **reading: Any) -> pd.DataFrame:
        """Scores for a file or DataFrame of sources, destinations and, if it has them, times; else at the time `at`."""
        source, roles, options = self._open(rows, reading, ROLES, optional=["time"])
        table = source.read(list(roles.values()))
        sources, destinations = (read_ids(table, roles[role], role).to_pylist() for role in ROLES[:2])
        if "time" in roles and at is not None:
            raise DiffDyGError(f"{source.origin} has its own times, so another one cannot be given.")
        time = (
            self._read_times(table, roles["time"], options)
            if "time" in roles
            else np.full(len(sources), self._time(at))
        )
        table.bad.check()
        moments, index = np.unique(time, return_inverse=True)
        shown = np.array([self._clock.show(moment) for moment in moments], dtype=object)[index]
        scores = self._score_names(sources, destinations, torch.from_numpy(time))
        return pd.DataFrame({"source": sources, "destination": destinations, "time": shown, "score": scores})

    def sources_in(self, rows: Any, **reading: Any) -> list[str]:
        """The distinct ids in a file's source column."""
        source, roles, _ = self._open(rows, reading, ["source"])
        table = source.read([roles["source"]])
        names = read_ids(table, roles["source"], "source").to_pylist()
        table.bad.check()
        return list(dict.fromkeys(names))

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
        names, candidates = self._names(sources, "source"), self._active(moment, "dst" if self._two_sided else None)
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
            labels["side"] = [ROLES[self.ids.is_destination[node - 1]] for node in nodes.tolist()]
        return pd.concat([pd.DataFrame(labels), pd.DataFrame(table.numpy()).add_prefix("z")], axis=1)

    def observe(self, events: Any, features: Any = None, **reading: Any) -> None:
        """Add events, from a file, DataFrame or list of rows, to the history. The weights do not change.

        An imported dataset's feature columns are read from the rows; any other dataset's come as the array
        `features`. If a row is bad, or older than the last event known, nothing is added.
        """
        if isinstance(events, list | tuple | pd.DataFrame) and not len(events):
            return
        if features is None and not self._features and is_temporal_data(events):
            features = getattr(events, "msg", None)
        source, roles, options = self._open(events, reading, ROLES)
        places = [source.position(feature.name, "features") for feature in self._features] if features is None else []
        table = source.read(sorted({*roles.values(), *places}))
        sources, destinations = (read_ids(table, roles[role], role) for role in ROLES[:2])
        time = self._read_times(table, roles["time"], options)
        last = self._last_time
        table.reject(time < last, f"it is older than the last event known, at {self._clock.show(last)}", roles["time"])
        order = time.argsort(kind="stable")
        if places:
            values = [
                read_values(table, p, f.name, f.categories is not None, options.decimal)
                for p, f in zip(places, self._features, strict=True)
            ]
            rows = torch.from_numpy(encode_features(self._features, values, order))
        else:
            rows = self._given_features(features, len(time))[order]
        table.bad.check("Nothing was added.")

        ids, pairs = self.ids, zip(sources.take(order).to_pylist(), destinations.take(order).to_pylist(), strict=True)
        ends = [(ids.find(a, False) or ids.add(a, False), ids.find(b, True) or ids.add(b, True)) for a, b in pairs]
        src, dst = torch.tensor(ends, dtype=torch.long).view(-1, 2).unbind(1)
        self._served.reserve(len(ids))
        edges = len(self._past) + 1 + torch.arange(len(src))
        self._served.append(Events(src, dst, torch.from_numpy(time[order]), edges), trim_zero_columns(rows))

    def _given_features(self, features: Any, count: int) -> Tensor:
        needed, width = self._dataset.edge_features.shape[1], self._dataset.edge_width
        if features is None and not needed:
            return torch.zeros(count, 0)
        table = torch.zeros(0, 0) if features is None else torch.tensor(np.asarray(features, dtype=np.float32))
        table = table[:, None] if table.ndim == 1 else table
        if (
            table.ndim != 2
            or len(table) != count
            or not needed <= table.shape[1] <= width
            or not table.isfinite().all()
        ):
            raise DiffDyGError(
                f"This dataset's events have features: pass `features`, finite numbers of shape ({count}, {width})."
            )
        return table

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
