"""The flags of evaluation. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from utils.errors import DiffDyGError
from utils.settings import Option


@dataclass(frozen=True)
class Ranking:
    """Ranking each event's destination among many."""

    num_negatives: Annotated[str, Option("a number, all, or dataset for a TGB set's own; unset, no ranking")] = ""
    hits_at: Annotated[tuple[int, ...], Option("the k of Hits, Recall and NDCG", minimum=1, commas=True)] = (1, 3, 10)
    ranking_split: Annotated[Literal["test", "validation"], Option("which events to rank")] = "test"
    exclude_seen: Annotated[bool, Option("leave out the pairs that have occurred before")] = False
    max_events: Annotated[int | None, Option("rank an even sample of so many events, or lists", minimum=2)] = None
    shortlist: Annotated[int | None, Option("score only so many likely destinations; others tie", minimum=1)] = None
    ranking_memory_mb: Annotated[int, Option("memory for the candidates held at once", minimum=1)] = 256

    def __post_init__(self) -> None:
        typed = self.num_negatives.lower()
        if typed not in ("", "all", "dataset") and not (typed.isdecimal() and int(typed)):
            raise DiffDyGError(f"--num_negatives takes a positive number, all or dataset, not {self.num_negatives!r}.")
        if self.shortlist and typed != "all":
            raise DiffDyGError("--shortlist goes with --num_negatives all.")
        object.__setattr__(self, "num_negatives", typed)


@dataclass(frozen=True)
class Diagnosis:
    """The attention diagnosis."""

    history_size: Annotated[int, Option("latest events per end that can hold critical nodes", minimum=1)] = 20
    max_events: Annotated[int, Option("most test events to use, in evenly spaced batches", minimum=1)] = 10_000
    mmd_model: Annotated[str, Option("the trained model whose embeddings give MMD; unset, each model's own")] = ""
    query: Annotated[int, Option("the test event to draw, from 0; -1 picks one with full histories", minimum=-1)] = -1
