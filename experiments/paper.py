"""The paper's tables and figures, as presets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from experiments.grid import DATASET_SIZES, DIAGNOSIS, LINK, NODE, SETTINGS, Exhibit, Measure, Row
from models.base import PairEncoder, Stateful
from models.registry import find_model
from training.recipe import SettingValues
from utils.errors import unknown_name
from utils.settings import settings_of

_NINE = ("wikipedia", "reddit", "uci", "enron", "mooc", "CanParl", "USLegis", "UNtrade", "UNvote")
_NOTES = dict.fromkeys(("TIDFormer", "TIDFormer+DA"), "TIDFormer is our leak-free variant.")


def _models(names: str) -> tuple[Row, ...]:
    return tuple(Row(name, name, note=_NOTES.get(name, "")) for name in names.split())


def _variant(label: str, **settings: Any) -> Row:
    return Row(label, "DiffDyG", settings, published_as=("DiffDyG", label))


def _both(setting: str) -> tuple[Measure, ...]:
    return Measure("AP", setting), Measure("AUC", setting)


_ALL = _models("DiffDyG RepeatMixer TIDFormer DyGFormer CNEN TGAT TCL TGN CAWN EdgeBank GraphMixer")
_LEARNED = _models("DiffDyG RepeatMixer TIDFormer DyGFormer CNEN TGAT TCL TGN CAWN GraphMixer")
_TRANSFORMERS = _models("DyGFormer TIDFormer TCL")
_MASKED = _models("DyGFormer TIDFormer TCL DiffDyG")
_ABLATIONS = (
    Row("DiffDyG", "DiffDyG"),
    _variant("w/o RoPE", rope=False),
    _variant("w/o DA", differential_attention=False),
    _variant("w/o SE", spatial_encoding=False),
)
_ATTENTIONS = tuple(
    Row(label, "DiffDyG", {"differential_attention": on}, published_as=(label, ""))
    for label, on in (("Differential Attention", True), ("Standard Attention", False))
)
_SWEEPS = tuple(
    _variant(f"{label}={value}", **{setting: value})
    for label, setting, values in (
        ("layers", "num_layers", (2, 4, 6)),
        ("heads", "num_heads", (2, 4, 8)),
        ("hops", "num_hops", (1, 2)),
        ("1-hop neighbors", "num_neighbors", (10, 20, 30)),
        ("2-hop neighbors", "num_second_hop_neighbors", (5, 10, 15)),
    )
    for value in values
)
_SWEPT = ("wikipedia", "uci", "CanParl")
_HOT = (Row("HOT", "HOT"), Row("HOT, no second hop", "HOT", {"num2hop": 0}), *_models("DyGFormer TGN GraphMixer"))


def _table(number: int | str, title: str, rows: tuple[Row, ...], *measures: Measure, **more: Any) -> Exhibit:
    more = {"published_in": str(number), "datasets": _NINE} | more
    return Exhibit(f"Table {number}", title, rows, measures=measures or (Measure("AP"),), **more)


def _under_all_negatives(number: int, metric: str, setting: str, rows: tuple[Row, ...]) -> Exhibit:
    measures = [Measure(metric, setting, negatives) for negatives in ("random", "historical", "inductive")]
    return _table(number, "Link prediction", rows, *measures, open_to_others=True)


_TABLES = (
    _table(1, "Temporal shift", _models("DyGFormer"), Measure("MMD"), task=DIAGNOSIS),
    _table(2, "Adding differential attention", _models("TIDFormer TIDFormer+DA DyGFormer DyGFormer+DA TCL TCL+DA")),
    _table(3, "Attention entropy, in bits", _ATTENTIONS, Measure("attention_entropy"), task=DIAGNOSIS),
    _table(4, "Attention on critical nodes", _ATTENTIONS, Measure("critical_mass"), task=DIAGNOSIS),
    _table(5, "Critical nodes in the top 5% of tokens", _ATTENTIONS, Measure("critical_top5"), task=DIAGNOSIS),
    _table(6, "Link prediction", _ALL, published_in="10", open_to_others=True),
    _table(7, "Ablations", _ABLATIONS),
    _table(8, "Datasets", _models("EdgeBank"), task=DATASET_SIZES),
    _table(9, "DiffDyG's settings", _models("DiffDyG"), task=SETTINGS),
    _under_all_negatives(10, "AP", "transductive", _ALL),
    _under_all_negatives(11, "AUC", "transductive", _ALL),
    _under_all_negatives(12, "AP", "inductive", _LEARNED),
    _under_all_negatives(13, "AUC", "inductive", _LEARNED),
    _table(
        14, "Node classification", _LEARNED, Measure("AUC", "", ""), datasets=_NINE[:2], task=NODE, open_to_others=True
    ),
    _table(15, "Settings", _SWEEPS, *_both("transductive"), datasets=_SWEPT),
    _table(16, "Settings", _SWEEPS, *_both("inductive"), datasets=_SWEPT),
    _table(17, "Further ablations", _ABLATIONS, Measure("AUC"), *_both("inductive")),
    _table(
        "hot",
        "HOT's comparison",
        _HOT,
        *_both("transductive"),
        datasets=("mooc", "CanParl"),
        published_in="",
        open_to_others=True,
    ),
)
_FIGURES = (
    Exhibit(
        "Figure 1",
        "AP against temporal shift",
        _TRANSFORMERS,
        _NINE,
        task=DIAGNOSIS,
        figure="shift",
        mmd_model="DyGFormer",
    ),
    Exhibit("Figure 3", "Masking critical nodes", _MASKED, _NINE, task=DIAGNOSIS, figure="critical_masking"),
    Exhibit("Figure 4", "Masking as many random nodes", _MASKED, _NINE, task=DIAGNOSIS, figure="random_masking"),
    Exhibit("Figure 5", "AP, size and training time", _LEARNED, _NINE[:2], figure="efficiency", open_to_others=True),
)


def choose_exhibits(tables: Sequence[str], figures: Sequence[str]) -> list[Exhibit]:
    chosen: dict[str, Exhibit] = {}
    for kind, asked, known in (("table", tables, _TABLES), ("figure", figures, _FIGURES)):
        by_number = {exhibit.name.split()[1]: exhibit for exhibit in known}
        numbers = [number.lower() for number in asked]
        for number in by_number if "all" in numbers else numbers:
            if number not in by_number:
                raise unknown_name(kind, number, [*by_number, "all"])
            chosen[by_number[number].name] = by_number[number]
    return list(chosen.values())


def adapted(exhibit: Exhibit, models: Mapping[str, str], datasets: Sequence[str], changes: SettingValues) -> Exhibit:
    """For some models, each with its file if it has one, on some datasets. The changes apply to every row."""
    rows = list(exhibit.rows)
    if models and exhibit.task not in (DATASET_SIZES, SETTINGS):
        rows = [row for row in rows if row.model in models]
    for name, model_file in models.items():
        has_embeddings = issubclass(find_model(name).model_class, PairEncoder)
        is_new = all(row.model != name for row in rows)
        if is_new and exhibit.open_to_others and (exhibit.task == LINK or has_embeddings):
            rows += _rows_of(Row(name, name, model_file=model_file), changes)
    if exhibit.open_to_others and not exhibit.figure:
        rows = [each for row in rows for each in _under_both_protocols(row)]
    rows = [replace(row, changes=changes) for row in rows]
    return replace(exhibit, rows=tuple(rows), datasets=tuple(datasets) or exhibit.datasets)


def _rows_of(row: Row, changes: SettingValues) -> list[Row]:
    """A model that is neither trained nor tuned, and has one choice to make, is a family of rules: a row each."""
    open_choices = [setting for setting in settings_of(row.spec.config_class).values() if setting.choices]
    if row.spec.learns or row.spec.tuned or len(open_choices) != 1:
        return [row]
    (setting,) = open_choices
    rules = [changes[setting.name]] if setting.name in changes else setting.choices
    return [replace(row, label=str(rule), variant={setting.name: rule}) for rule in rules]


def _under_both_protocols(row: Row) -> list[Row]:
    """The published figures of a model with state were made with events of the query's own time in it."""
    if not issubclass(row.spec.model_class, Stateful):
        return [row]
    variant = {**row.variant, "same_time_visible": True}
    return [row, replace(row, label=f"{row.label}, same time visible", variant=variant, ranked=False)]
