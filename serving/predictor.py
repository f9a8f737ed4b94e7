"""Predictions in the user's own ids and times."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.wide_scoring import embed_nodes
from models.base import LinkPredictor, NodeEncoder, PairEncoder, Shortlister
from models.registry import find_model
from preprocessing.later_rows import LaterRows, NewEvents
from preprocessing.settings import Reading
from serving import saved_folder
from serving.intake import Observed, batch_key, check_pace, is_the_dataset
from serving.lists import ListMaker
from serving.live_graph import LiveGraph
from serving.live_model import LiveModel
from serving.refit import refitted
from serving.saved_folder import Knowledge
from training.recipe import Recipe
from training.settings import Hardware
from utils.errors import DiffDyGError, UnknownIdWarning
from utils.files import Result
from utils.progress import meter
from utils.settings import build, check_known

_LIST_COLUMNS = ["source", "rank", "destination", "score"]


class Predictor:
    """A trained model and every event that it knows. `diffdyg.train` and `diffdyg.load` return one.

    Any number of threads may ask while another observes. A call works on what was known when it began, and a change
    takes effect in one step at its end, so an interrupted call changes nothing.
    """

    def __init__(self, known: Knowledge, hardware: Hardware, folder: Path | None = None) -> None:
        self.folder, self.results = folder, list[Result]()
        self._known, self._hardware, self._changing = known, hardware, threading.Lock()
        self._rows, self._turn = LaterRows(known.live.graph.dataset), threading.Lock()
        revision = known.live.record.get("revision")
        self._revisions: dict[Path, str] = {folder.resolve(): revision} if folder and revision else {}

    @property
    def model(self) -> LinkPredictor:
        return self._known.live.model

    @property
    def model_name(self) -> str:
        return str(self._known.live.record["model_name"])

    @property
    def num_events(self) -> int:
        return len(self._known.live.graph.past)

    def knows(self, node: Any, destination: bool = False) -> bool:
        """Whether the id has been seen; in a bipartite graph, as a source unless `destination`."""
        return bool(self._known.live.graph.find(self._rows.ids(node, "id")[0], destination))

    @cached_property
    def _tick(self) -> float:
        gaps = self._known.live.graph.dataset.events.time.diff()
        return float(gaps[gaps > 0].min())

    def _moment(self, graph: LiveGraph, time: Any) -> float:
        """By default one tick after the last event, a tick being the dataset's smallest gap."""
        if time is None:
            return max(graph.span[1] + self._tick, float(np.nextafter(graph.span[1], np.inf)))
        if np.ndim(time):
            raise DiffDyGError("Give one time here, not several.")
        return float(self._rows.times(time)[0])

    def score(self, sources: Any, destinations: Any, times: Any = None) -> np.ndarray:
        """A score for each (source, destination, time). Any of the three may be one value for all."""
        live = self._known.live
        names = self._rows.ids(sources, "source"), self._rows.ids(destinations, "destination")
        time = np.array([self._moment(live.graph, None)]) if times is None else self._rows.times(times)
        lengths = [len(names[0]), len(names[1]), len(time)]
        if len(set(lengths) - {1}) > 1:
            raise DiffDyGError("There are {} sources, {} destinations and {} times. They must match.".format(*lengths))
        count = next((length for length in lengths if length != 1), 1)
        sources, destinations = (side * count if len(side) == 1 else side for side in names)
        return _scores(live, sources, destinations, torch.tensor(time).expand(count))

    def score_table(self, rows: Any, at: Any = None, **reading: Any) -> pd.DataFrame:
        """Scores for a file or DataFrame of sources, destinations and, if it has them, times; else at the time `at`."""
        live = self._known.live
        sources, destinations, time = self._rows.queries(rows, _reading(reading))
        if time is not None and at is not None:
            raise DiffDyGError("The rows have their own times, so another one cannot be given.")
        time = np.full(len(sources), self._moment(live.graph, at)) if time is None else time
        moments, index = np.unique(time, return_inverse=True)
        shown = np.array([self._rows.clock.show(moment) for moment in moments], dtype=object)[index]
        scores = _scores(live, sources, destinations, torch.tensor(time))
        return pd.DataFrame({"source": sources, "destination": destinations, "time": shown, "score": scores})

    def sources_in(self, rows: Any, **reading: Any) -> list[str]:
        """The distinct ids in a file's source column, or in its only one."""
        return list(dict.fromkeys(self._rows.sources(rows, _reading(reading))))

    def top_k(
        self,
        sources: Any = None,
        k: int = 10,
        time: Any = None,
        exclude_seen: bool = False,
        candidates: Any = None,
        shortlist: int | None = None,
    ) -> pd.DataFrame:
        """The k best destinations of one source, several, or (None) all: columns source, rank, destination, score."""
        # Short calls take turns: side by side they hand the GIL back and forth, which slows them all.
        is_short = isinstance(sources, str | int) and time is None
        with self._turn if is_short else contextlib.nullcontext():
            parts = list(self.top_k_in_parts(sources, k, time, exclude_seen, candidates, shortlist))
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    def top_k_in_parts(
        self,
        sources: Any = None,
        k: int = 10,
        time: Any = None,
        exclude_seen: bool = False,
        candidates: Any = None,
        shortlist: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`top_k`, a few sources at a time. There is at least one part."""
        for name, value in (("k", k), ("shortlist", 1 if shortlist is None else shortlist)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise DiffDyGError(f"{name} must be a positive whole number, not {value!r}.")
        live = self._known.live
        graph, moment = live.graph, self._moment(live.graph, time)
        names = _active_sources(graph, moment) if sources is None else self._rows.ids(sources, "source")
        src = _nodes(graph, names, False, torch.tensor(moment, dtype=torch.float64))
        offered, strangers = self._offered(graph, candidates, moment)
        if not names:
            yield pd.DataFrame(columns=_LIST_COLUMNS)
            return
        maker = ListMaker(live.scorer_at(moment), graph, moment, min(k, len(offered)), offered, exclude_seen, shortlist)
        advice = (
            "" if shortlist or isinstance(live.model, Shortlister) else "--shortlist 100 scores fewer destinations."
        )
        with meter("Making the lists", len(names), advice=advice) as advance:
            for rows, nodes, scores in maker.lists(src):
                row, rank = scores.isfinite().nonzero().unbind(1)
                own = names[rows]
                columns = [[own[place] for place in row.tolist()], rank.numpy() + 1, graph.names(nodes[row, rank])]
                table = pd.DataFrame(
                    dict(zip(_LIST_COLUMNS, [*columns, _reported(live, scores[row, rank])], strict=True))
                )
                yield _with_strangers(table, row, strangers, k) if strangers else table
                advance(len(own))

    def _offered(self, graph: LiveGraph, candidates: Any, moment: float) -> tuple[Tensor, list[str]]:
        """Which nodes are candidates, and the ids among the candidates that the stand-in answers for."""
        if candidates is None:
            return graph.destinations(moment), []
        names = list(dict.fromkeys(self._rows.ids(candidates, "candidate")))
        nodes = _nodes(graph, names, True, torch.tensor(moment, dtype=torch.float64))
        offered = torch.zeros(graph.num_nodes + 1, dtype=torch.bool).index_fill_(0, nodes, True)
        return offered, [names[place] for place in (nodes == graph.stand_in + 1).nonzero()[:, 0].tolist()]

    def explain(self, source: Any, destination: Any, time: Any = None) -> pd.DataFrame:
        """What moved a score, the largest rise first: columns reason, value, effect, and the events behind it."""
        live = self._known.live
        if not isinstance(live.model, Shortlister):
            raise DiffDyGError(f"{self.model_name} cannot explain its scores. HistoryRank can.")
        graph, moment = live.graph, self._moment(live.graph, time)
        sources, destinations = self._rows.ids(source, "source"), self._rows.ids(destination, "destination")
        if len(sources) != 1 or len(destinations) != 1:
            raise DiffDyGError("Give one source and one destination to explain.")
        src, dst = _pairs(graph, sources, destinations, torch.tensor([moment], dtype=torch.float64))
        with torch.no_grad():
            reasons = live.model.explain(graph.past, int(src), int(dst), moment)
        rows = []
        for reason in reasons:
            events = graph.past.events[torch.tensor(reason.entries, dtype=torch.long) // 2 - 1]
            times = map(self._rows.clock.show, events.time.tolist())
            shown = list(zip(graph.names(events.src), graph.names(events.dst), times, strict=True))
            rows.append((reason.what, reason.value, reason.effect, shown))
        return pd.DataFrame(rows, columns=["reason", "value", "effect", "events"])

    def embeddings(self, time: Any = None) -> pd.DataFrame:
        """A row for every node active before the time, for models whose embedding does not depend on a partner."""
        live = self._known.live
        if not isinstance(live.model, NodeEncoder):
            raise DiffDyGError(
                f"{self.model_name} has no embedding of a node on its own. GraphMixer, TGAT, TGN, JODIE and DyRep have."
            )
        graph, moment = live.graph, self._moment(live.graph, time)
        nodes = (graph.first.active < moment).nonzero()[:, 0]
        if not len(nodes):
            raise DiffDyGError("No node has an event before that time.")
        scorer, when = live.scorer_at(moment), torch.tensor(moment, dtype=torch.float64)
        has_sent, table = graph.first.source[nodes] < moment, torch.zeros(len(nodes), live.model.data.embed_dim)
        for rows, as_sources in ((has_sent, True), (~has_sent, False)):
            if rows.any():
                table[rows] = embed_nodes(scorer, nodes[rows], when, as_sources).float().cpu()
        labels = {"node": graph.names(nodes)}
        if graph.ids.bipartite:
            labels["side"] = ["source" if sent else "destination" for sent in has_sent.tolist()]
        return pd.concat([pd.DataFrame(labels), pd.DataFrame(table.numpy()).add_prefix("z")], axis=1)

    def classify(self, sources: Any = None, time: Any = None) -> pd.DataFrame:
        """The node classifier's probability of the label 1, for some sources or (None) all: columns node, score.

        A model that embeds pairs embeds each source with its latest partner.
        """
        live = self._known.live
        model, graph, moment = live.model, live.graph, self._moment(live.graph, time)
        if live.classifier is None or not isinstance(model, PairEncoder):
            cause = "A refit leaves none" if live.record.get("refitted") else "Run train_node_classification.py first"
            raise DiffDyGError(f"This {self.model_name} has no node classifier. {cause}.")
        names = _active_sources(graph, moment) if sources is None else self._rows.ids(sources, "source")
        times = torch.full((len(names),), moment, dtype=torch.float64)
        src = _nodes(graph, names, False, times)

        def embed(src: Tensor, _: Tensor, time: Tensor) -> Tensor:
            partner = graph.past.neighbors(src, time, 1).node[:, 0]
            return scorer.model.embed(graph.past, src, partner.masked_fill(partner == 0, graph.stand_in + 1), time)[0]  # type: ignore[operator]

        scorer = live.scorer_at(moment)
        with torch.no_grad():
            logits = live.classifier(scorer.map(embed, src, src, times).float()) if names else times
        return pd.DataFrame({"node": names, "score": logits.double().sigmoid().numpy()})

    def observe(
        self,
        events: Any,
        features: Any = None,
        *,
        batch_id: Any = None,
        allow_time_jump: bool = False,
        skip_bad_rows: bool = False,
        **reading: Any,
    ) -> Observed:
        """Add events, from a file, DataFrame or list of rows, in any order. The weights do not change.

        An imported dataset's feature columns are read from the rows; any other dataset's come as the array `features`.
        """
        new = self._rows.events(events, features, _reading(reading), skip_bad_rows=skip_bad_rows)
        if not len(new.time):
            return Observed(skipped=new.skipped)
        key = batch_key(events, new, batch_id)
        with self._changing:
            known, before = self._known, self._known.live.graph
            if key in known.batches or (batch_id is None and is_the_dataset(new, before)):
                return Observed(skipped=len(new.time) + new.skipped, repeated=True)
            if not allow_time_jump:
                check_pace(new, before, self._rows)
            live = known.live.with_events(new)
            live.present()  # here, so that no query has to wait for it
            fresh = [name for name in dict.fromkeys(new.sources) if not before.find(name, False)]
            fresh += [name for name in dict.fromkeys(new.destinations) if not before.find(name, True)]
            late = int((new.time < before.span[1]).sum())
            done = Observed(len(new.time), late, tuple(dict.fromkeys(fresh)), new.skipped)
            self._known = Knowledge(live, known.batches.with_key(key))
        return done

    def refit(self, num_epochs: int | None = None) -> "Predictor":
        """Train again on every event known, for as many epochs as validation chose. `results` do not change."""
        start = self._known.live
        recipe = Recipe.from_record(find_model(self.model_name), start.record["settings"])
        live = refitted(start, recipe, self._hardware, num_epochs)
        with self._changing:  # events may have come meanwhile
            now = self._known.live.graph
            events, features = now.events_after(len(start.graph.past))
            arrived = NewEvents(now.names(events.src), now.names(events.dst), events.time.numpy(), features.numpy())
            self._known = replace(self._known, live=live.with_events(arrived))
        return self

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write one folder with the model, its ids and all its events, which `diffdyg.load` opens anywhere."""
        folder = Path(path).expanduser().resolve()
        with self._changing:
            self._revisions[folder] = saved_folder.save(self._known, folder, self._revisions.get(folder), overwrite)
        return folder


def _reading(keywords: dict[str, Any]) -> Reading:
    check_known(keywords, Reading)
    return build(Reading, keywords)


def _active_sources(graph: LiveGraph, moment: float) -> list[str]:
    first = graph.first.active if graph.dataset.undirected else graph.first.source
    return graph.names((first < moment).nonzero()[:, 0])


def _nodes(graph: LiveGraph, names: list[str], destination: bool, time: Tensor) -> Tensor:
    nodes = graph.nodes(names, destination, time)
    stand_ins = (nodes == graph.stand_in + destination).nonzero()[:, 0].tolist()
    if unknown := list(dict.fromkeys(names[row] for row in stand_ins if not graph.find(names[row], destination))):
        role, other = ("destination", "source") if destination else ("source", "destination")
        shown = ", ".join(map(repr, unknown[:5])) + (f" and {len(unknown) - 5:,} more" if unknown[5:] else "")
        swapped = (
            f". {unknown[0]!r} is a {other}: are the two swapped?" if graph.find(unknown[0], not destination) else ""
        )
        # Not warn(), which would remember every message for the life of a server.
        message = f"Never seen as a {role}, and scored as new: {shown}{swapped}"
        warnings.warn_explicit(message, UnknownIdWarning, "diffdyg", 0)
    return nodes


def _pairs(graph: LiveGraph, sources: list[str], destinations: list[str], time: Tensor) -> tuple[Tensor, Tensor]:
    src, dst = _nodes(graph, sources, False, time), _nodes(graph, destinations, True, time)
    if graph.ids.bipartite:
        return src, dst
    # An unknown id paired with itself is one node.
    return src, torch.where(torch.tensor([a == b for a, b in zip(sources, destinations, strict=True)]), src, dst)


def _scores(live: LiveModel, sources: list[str], destinations: list[str], time: Tensor) -> np.ndarray:
    if not sources:
        return np.zeros(0)
    src, dst = _pairs(live.graph, sources, destinations, time)

    def score(scorer: Scorer, rows: Tensor) -> Tensor:
        return scorer.pairs(src[rows], dst[rows], time[rows])

    return _reported(live, live.answer(score, time.contiguous()))


def _reported(live: LiveModel, scores: Tensor) -> np.ndarray:
    return (scores.sigmoid() if live.model.returns_logits else scores).numpy()


def _with_strangers(table: pd.DataFrame, row: Tensor, strangers: list[str], k: int) -> pd.DataFrame:
    """Unknown candidates all have the stand-in's score, so they take its place in a list one after another."""
    listed = [[name] if name else strangers[:k] for name in table["destination"]]
    table = table.assign(destination=listed, row=row.numpy()).explode("destination")
    table = table.assign(rank=table.groupby("row").cumcount() + 1, destination=table["destination"].astype(str))
    return table.loc[table["rank"] <= k, _LIST_COLUMNS].reset_index(drop=True)
