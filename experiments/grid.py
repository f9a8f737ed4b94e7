"""The paper's tables and figures, as rows of model settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from models.base import PairEncoder, Stateful
from models.Heuristic import HeuristicConfig
from models.registry import find_model
from utils.errors import unknown_name
from utils.settings import settings_of

NINE = ("wikipedia", "reddit", "uci", "enron", "mooc", "CanParl", "USLegis", "UNtrade", "UNvote")
STRATEGIES = ("random", "historical", "inductive")
LINK, NODE, DIAGNOSIS = "link_prediction", "node_classification", "diagnosis"


@dataclass(frozen=True)
class Row:
    label: str
    model: str
    flags: dict[str, Any] = field(default_factory=dict)
    published_as: tuple[str, str] | None = None  # model and variant in the published table, if not the model's name
    ranked: bool = True


@dataclass(frozen=True)
class Measure:
    """One block of a table."""

    metric: str
    setting: str = "transductive"
    negatives: str = "random"


@dataclass(frozen=True)
class Exhibit:
    """A table, or the results behind a figure."""

    name: str
    title: str
    rows: tuple[Row, ...]
    measures: tuple[Measure, ...] = (Measure("AP"),)
    datasets: tuple[str, ...] = NINE
    task: str = LINK
    published_in: str = ""  # the paper's table that holds its figures
    open_to_others: bool = False
    mmd_model: str = ""


def _models(names: str) -> tuple[Row, ...]:
    return tuple(Row(name, name) for name in names.split())


def _variant(label: str, **flags: Any) -> Row:
    return Row(label, "DiffDyG", flags, ("DiffDyG", label))


def _both(setting: str) -> tuple[Measure, ...]:
    return Measure("AP", setting), Measure("AUC", setting)


_ALL = _models("DiffDyG RepeatMixer TIDFormer DyGFormer CNEN TGAT TCL TGN CAWN EdgeBank GraphMixer")
_LEARNED = tuple(row for row in _ALL if row.model != "EdgeBank")
_TRANSFORMERS = _models("DyGFormer TIDFormer TCL")
_ABLATIONS = (
    Row("DiffDyG", "DiffDyG"),
    _variant("w/o RoPE", rope=False),
    _variant("w/o DA", differential_attention=False),
    _variant("w/o SE", spatial_encoding=False),
)
_ATTENTIONS = tuple(
    Row(label, "DiffDyG", {"differential_attention": on}, (label, ""))
    for label, on in (("Differential Attention", True), ("Standard Attention", False))
)
_SWEEPS = tuple(
    _variant(f"{label}={value}", **{flag: value})
    for label, flag, values in (
        ("layers", "num_layers", (2, 4, 6)),
        ("heads", "num_heads", (2, 4, 8)),
        ("hops", "num_hops", (1, 2)),
        ("1-hop neighbors", "num_neighbors", (10, 20, 30)),
        ("2-hop neighbors", "num_second_hop_neighbors", (5, 10, 15)),
    )
    for value in values
)
_SMALL = ("wikipedia", "uci", "CanParl")
_HOT = (Row("HOT", "HOT"), Row("HOT, no second hop", "HOT", {"num2hop": 0}), *_models("DyGFormer TGN GraphMixer"))


def _table(number: int, title: str, rows: tuple[Row, ...], *measures: Measure, **more: Any) -> Exhibit:
    more.setdefault("published_in", str(number))
    return Exhibit(f"Table {number}", title, rows, measures or (Measure("AP"),), **more)


def _comparison(number: int, metric: str, setting: str) -> Exhibit:
    measures = (Measure(metric, setting, negatives) for negatives in STRATEGIES)
    rows = _ALL if setting == "transductive" else _LEARNED
    return _table(number, f"{setting.capitalize()} {metric}", rows, *measures, open_to_others=True)


_TABLES = (
    _table(1, "Temporal shift", _models("DyGFormer"), Measure("MMD"), task=DIAGNOSIS),
    _table(2, "Adding differential attention", _models("TIDFormer TIDFormer+DA DyGFormer DyGFormer+DA TCL TCL+DA")),
    _table(3, "Attention entropy, in bits", _ATTENTIONS, Measure("attention_entropy"), task=DIAGNOSIS),
    _table(4, "Attention on critical nodes", _ATTENTIONS, Measure("critical_mass"), task=DIAGNOSIS),
    _table(5, "Critical nodes in the top 5% of tokens", _ATTENTIONS, Measure("critical_top5"), task=DIAGNOSIS),
    _table(6, "Link prediction", _ALL, published_in="10", open_to_others=True),
    _table(7, "Ablations", _ABLATIONS),
    _table(8, "Datasets", _models("EdgeBank"), task="datasets"),
    _table(9, "DiffDyG's settings", (), task="settings"),
    _comparison(10, "AP", "transductive"),
    _comparison(11, "AUC", "transductive"),
    _comparison(12, "AP", "inductive"),
    _comparison(13, "AUC", "inductive"),
    _table(
        14, "Node classification", _LEARNED, Measure("AUC", "", ""), datasets=NINE[:2], task=NODE, open_to_others=True
    ),
    _table(15, "Settings, transductive", _SWEEPS, *_both("transductive"), datasets=_SMALL),
    _table(16, "Settings, inductive", _SWEEPS, *_both("inductive"), datasets=_SMALL),
    _table(17, "Further ablations", _ABLATIONS, Measure("AUC"), *_both("inductive")),
    Exhibit("Table hot", "HOT's comparison", _HOT, _both("transductive"), ("mooc", "CanParl"), open_to_others=True),
)
_FIGURES = (
    Exhibit("Figure 1", "AP against temporal shift", _TRANSFORMERS, task=DIAGNOSIS, mmd_model="DyGFormer"),
    Exhibit("Figure 3", "Masking critical nodes", (*_TRANSFORMERS, _ALL[0]), task=DIAGNOSIS),
    Exhibit("Figure 4", "Masking as many random nodes", (*_TRANSFORMERS, _ALL[0]), task=DIAGNOSIS),
    Exhibit("Figure 5", "AP, size and training time", _LEARNED, datasets=NINE[:2], open_to_others=True),
)


def choose_exhibits(tables: Sequence[str], figures: Sequence[str]) -> list[Exhibit]:
    chosen: dict[str, Exhibit] = {}
    for kind, typed, known in (("table", tables, _TABLES), ("figure", figures, _FIGURES)):
        by_number = {exhibit.name.split()[1]: exhibit for exhibit in known}
        for number in by_number if "all" in map(str.lower, typed) else map(str.lower, typed):
            if number not in by_number:
                raise unknown_name(kind, number, [*by_number, "all"])
            chosen[by_number[number].name] = by_number[number]
    return list(chosen.values())


def narrowed(exhibit: Exhibit, models: Sequence[str], datasets: Sequence[str]) -> Exhibit:
    """With the typed models and datasets, and a second row under the published protocol for each model with state."""
    rows = [row for row in exhibit.rows if not models or row.model in models or exhibit.task == "datasets"]
    for name in models if exhibit.open_to_others else ():
        spec = find_model(name)
        if spec.config_class is HeuristicConfig and exhibit.task == LINK:
            rows += [
                Row(score, name, {"heuristic": score}) for score in settings_of(HeuristicConfig)["heuristic"].choices
            ]
        elif all(row.model != name for row in rows) and (
            exhibit.task == LINK or issubclass(spec.model_class, PairEncoder)
        ):
            rows.append(Row(name, name))
    both_ways = []
    for row in rows:
        both_ways.append(row)
        if (
            issubclass(find_model(row.model).model_class, Stateful)
            and exhibit.open_to_others
            and "Table" in exhibit.name
        ):
            flags = row.flags | {"same_time_visible": True}
            both_ways.append(replace(row, label=f"{row.label}, same time visible", flags=flags, ranked=False))
    return replace(exhibit, rows=tuple(both_ways), datasets=tuple(datasets) or exhibit.datasets)
