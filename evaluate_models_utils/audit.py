"""Checks that a score depends on its query and on events strictly before it, and on nothing else."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from evaluate_models_utils.scoring import Scorer
from models.base import LinkPredictor, Stateful
from utils.data.datasets import Dataset
from utils.data.events import BLOCK, Events
from utils.device.runtime import Runtime
from utils.sampling.temporal_graph import TemporalGraph

CHECKS = {
    "repeat": "asking the same question again",
    "batch": "its batch-mates or their order",
    "role": "being asked as a positive or as a negative",
    "same_time": "events at its own time",
    "later": "later events or their features",
    "epoch": "state left from an earlier epoch",
    "unknown": "ids that it was not trained on",
}
# Calls of other shapes round differently in float32. Calls of the same shape should agree all but exactly.
_TOLERANCE = {"batch": 3e-5, "role": 3e-5}
_SAME_SHAPE_TOLERANCE = 1e-6
_UNKNOWN_IDS = 2
_MOMENTS, _QUERIES, _EARLIER, _OTHERS = 3, 6, 800, 2 * BLOCK + 50


@dataclass(frozen=True)
class Finding:
    check: str
    change: str
    query: tuple[int, int, float]
    before: float
    after: float


@dataclass(frozen=True)
class _Scene:
    """A few queries at one time, and a stretch of the dataset around it."""

    dataset: Dataset
    earlier: Events
    same_time: Events
    later: Events
    src: Tensor
    candidates: Tensor  # the true destination, then a drawn one
    time: Tensor


def _scene(dataset: Dataset, row: int, generator: torch.Generator) -> _Scene:
    events, time = dataset.events, dataset.events.time[row]
    first, end = (int(torch.searchsorted(events.time, time, right=right)) for right in (False, True))
    # Real events of this time where there are several, and else the next ones, asked a little early.
    asked = events[torch.linspace(first, max(end - 1, min(first + _QUERIES, len(events) - 1)), _QUERIES).long()]
    candidates = torch.stack([asked.dst, events.dst[torch.randint(len(events), (_QUERIES,), generator=generator)]], 1)
    nodes, before = torch.cat([asked.src, candidates.flatten()]), events[:first]
    touching = (torch.isin(before.src, nodes) | torch.isin(before.dst, nodes)).nonzero()[:, 0]
    rows = torch.cat([touching[-_EARLIER:], torch.arange(max(first - _EARLIER, 0), first)]).unique()
    same_time, later = events[first : min(end, first + _OTHERS)], events[end : end + _OTHERS]
    return _Scene(dataset, events[rows], same_time, later, asked.src, candidates, time.repeat(_QUERIES))


@torch.no_grad()
def with_no_zero_layers(model: LinkPredictor) -> LinkPredictor:
    """For an untrained model: a layer that starts at zero would hide what flows into it."""
    for parameter in model.parameters():
        if not parameter.any():
            parameter.normal_(std=0.02)
    return model


class Audit:
    def __init__(self, model: LinkPredictor, seed: int = 0, same_time_visible: bool = False) -> None:
        """The model is copied for every trial, so that one trial cannot affect the next."""
        self.model, self.seed, self.same_time_visible = model.eval(), seed, same_time_visible
        self.generator = torch.Generator().manual_seed(seed)
        self.scores_vary = False

    def run(self, dataset: Dataset) -> list[Finding]:
        """The worst change under each check that failed."""
        worst: dict[str, Finding] = {}
        for row in torch.linspace(0.3, 0.9, _MOMENTS) * (len(dataset.events) - 1):
            for finding in self._findings(_scene(dataset, int(row), self.generator)):
                known = worst.setdefault(finding.check, finding)
                if abs(finding.after - finding.before) > abs(known.after - known.before):
                    worst[finding.check] = finding
        # Scores that differ from call to call would fail every other check too, and say nothing about leaks.
        return [worst["repeat"]] if "repeat" in worst else [worst[check] for check in CHECKS if check in worst]

    def report(self, findings: list[Finding], ids: list[str], show_time: Callable[[float], str]) -> str:
        """`ids` are those of the nodes from 1 on."""
        found, lines = {finding.check: finding for finding in findings}, []
        for check, cause in CHECKS.items():
            if finding := found.get(check):
                src, dst = (repr(ids[node - 1]) if node <= len(ids) else "unknown" for node in finding.query[:2])
                time = show_time(finding.query[2])
                verdict = "FAILS" if check == "unknown" else "LEAK "
                lines.append(
                    f"  {verdict} {cause}: the query (source {src}, destination {dst}, time {time}) went from "
                    f"{finding.before:.7g} to {finding.after:.7g} ({finding.change})"
                )
            elif "repeat" not in found:
                lines.append(f"  no    {cause}")
        if not self.scores_vary:
            lines.append("Every audited query got the same score, so this says little about the model.")
        return "\n".join([*lines, "Failed." if findings else "Passed."])

    def _scorer(self, scene: _Scene, model: LinkPredictor | None = None, features: Tensor | None = None) -> Scorer:
        """A model that has been shown the scene as an evaluation would show it, up to the queries."""
        events = Events.join(scene.earlier, scene.same_time, scene.later)
        features = scene.dataset.edge_features[events.edge] if features is None else features
        events = dataclasses.replace(events, edge=torch.arange(1, len(events) + 1))
        past = TemporalGraph(events, scene.dataset.node_features, torch.nn.functional.pad(features, (0, 0, 1, 0)))
        past.reseed(self.seed)
        past.add_nodes(_UNKNOWN_IDS)
        scorer = Scorer((model or copy.deepcopy(self.model)).eval(), past, Runtime())
        if isinstance(scorer.model, Stateful):
            scorer.model.reserve(scene.dataset.num_nodes + _UNKNOWN_IDS)
        scorer.reset(self.seed)
        # Whole blocks only: where the scene happens to end must not close one.
        feed = scorer.feed(events[: len(events) // BLOCK * BLOCK])
        last_of_its_time = len(scene.earlier) + max(len(scene.same_time) - 1, 0)
        feed.advance(last_of_its_time // BLOCK if self.same_time_visible else int(feed.visible(scene.time)[0]))
        return scorer

    def _trials(self, scene: _Scene) -> Iterator[tuple[str, str, Callable[[], Tensor]]]:
        src, candidates, time = scene.src, scene.candidates, scene.time

        def ask(scorer: Scorer, *query: Tensor) -> Tensor:
            return scorer.model(scorer.past, *(query or (src, candidates, time)))

        shown = self._scorer(scene)

        def afresh(*query: Tensor) -> Tensor:
            return ask(dataclasses.replace(shown, model=copy.deepcopy(shown.model)), *query)

        def changed(features: Tensor | None = None, **parts: Events) -> Tensor:
            return ask(self._scorer(dataclasses.replace(scene, **parts), features=features))  # type: ignore[arg-type]

        def among_others() -> Tensor:
            others = Events.join(scene.earlier[:: max(len(scene.earlier) // 8, 1)], scene.later[:: _OTHERS // 8])
            columns = zip(
                (others.src, torch.stack([others.dst, others.src], 1), others.time),
                (src, candidates, time),
                strict=True,
            )
            return afresh(*(torch.cat(column) for column in columns))[len(others) :]

        def twice() -> Tensor:
            scorer = self._scorer(scene)
            ask(scorer)
            return ask(scorer)

        def after_an_epoch() -> Tensor:
            scorer = self._scorer(scene)
            weights, events = copy.deepcopy(scorer.model.state_dict()), scorer.past.events
            scorer.reset(self.seed)
            scorer.feed(events).finish()
            scorer.model.train()
            for when in (time, events.time[-1].repeat(len(time))):
                ask(scorer, src, candidates, when)
            scorer.model.load_state_dict(weights)  # running statistics count as weights
            return ask(self._scorer(scene, scorer.model))

        def with_other_features(first: int, count: int) -> Tensor:
            features = scene.dataset.edge_features[Events.join(scene.earlier, scene.same_time, scene.later).edge]
            features[first : first + count] += 1 + torch.rand(count, features.shape[1], generator=self.generator)
            return changed(features)

        def crowded(at: Tensor) -> Events:
            """More than two blocks of events among the queries' own nodes."""
            nodes = torch.cat([src, candidates.flatten()])
            ends = nodes[torch.randint(len(nodes), (2, _OTHERS), generator=self.generator)]
            ends[0, : candidates.numel()], ends[1, : candidates.numel()] = (
                src.repeat_interleave(2),
                candidates.flatten(),
            )
            return Events(ends[0], ends[1], at.repeat(_OTHERS), scene.same_time.edge[:1].repeat(_OTHERS))

        nothing, earlier, now = Events.empty(), len(scene.earlier), len(scene.same_time)
        yield "", "", afresh
        yield "repeat", "asked a second time", twice
        yield (
            "batch",
            "asked alone",
            lambda: torch.cat([afresh(src[[k]], candidates[[k]], time[[k]]) for k in range(len(src))]),
        )
        yield "batch", "asked in reverse order", lambda: afresh(src.flip(0), candidates.flip(0), time).flip(0)
        yield "batch", "asked with queries of other times", among_others
        yield "role", "positive and negative swapped", lambda: afresh(src, candidates.flip(1), time).flip(1)
        yield (
            "role",
            "each asked without the other",
            lambda: torch.cat([afresh(src, c, time) for c in candidates.split(1, 1)], 1),
        )
        yield "later", "later events removed", lambda: changed(later=nothing)
        yield "later", "later events replaced", lambda: changed(later=crowded(time[0] + 1))
        yield "later", "later features changed", lambda: with_other_features(earlier + now, len(scene.later))
        yield "same_time", "events of its time removed", lambda: changed(same_time=nothing)
        yield "same_time", "events of its time replaced", lambda: changed(same_time=crowded(time[0]))
        yield "same_time", "features at its time changed", lambda: with_other_features(earlier, now)
        yield "epoch", "asked after a pass over the stream and a reset", after_an_epoch

    @torch.no_grad()
    def _findings(self, scene: _Scene) -> list[Finding]:
        trials, findings = self._trials(scene), []
        before = next(trials)[2]().double()
        self.scores_vary |= bool(before.min() < before.max())
        for check, change, trial in trials:
            after = trial().double()
            limit = _TOLERANCE.get(check, _SAME_SHAPE_TOLERANCE) * max(1.0, float(before.abs().max()))
            difference = (after - before).abs().nan_to_num(torch.inf)
            if difference.max() > limit:
                row, column = divmod(int(difference.argmax()), 2)
                query = int(scene.src[row]), int(scene.candidates[row, column]), float(scene.time[row])
                findings.append(Finding(check, change, query, float(before[row, column]), float(after[row, column])))
        return findings + self._with_unknown_ids(scene, float(before[0, 0]))

    def _with_unknown_ids(self, scene: _Scene, before: float) -> list[Finding]:
        """A predictor asks about ids past the dataset's last. Any finite score will do."""
        scorer, new = self._scorer(scene), scene.dataset.num_nodes + 1
        src, candidates = torch.tensor([new, int(scene.src[0])]), torch.tensor([[new + 1, scene.candidates[0, 0]]] * 2)
        try:
            if scorer.forward(src, candidates, scene.time[:2]).isfinite().all():
                return []
            cause = "no finite score"
        except (IndexError, RuntimeError) as error:
            cause = f"{type(error).__name__}: {error}; diffdyg.NodeEmbedding copes with unknown ids"
        return [Finding("unknown", cause, (new, new + 1, float(scene.time[0])), before, torch.nan)]
