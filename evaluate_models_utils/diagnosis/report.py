"""The diagnosis as tables, and the comparison of several."""

from collections.abc import Sequence
from pathlib import Path

from evaluate_models_utils.diagnosis.figures import masking_figure, pearson, shift_figure, shift_points
from evaluate_models_utils.tables import plain_table
from utils.files import Result, digest, write_bytes, write_json
from utils.plotting import save_figure

_SETTINGS = ("transductive", "inductive")


def diagnosis_tables(results: Sequence[Result]) -> str:
    statistics, curves = [], []
    for result in results:
        names = [result["model_name"], result["dataset_name"]]
        attention, masking = result["attention"], result["masking"]
        shares = ("entropy_share", "critical_mass", "top_critical_share", "base_rate", "padding_mass")
        first = f"{result['mmd']:.3f}", f"{100 * masking['critical'][0]:.2f}", f"{attention['entropy_bits']:.2f}"
        statistics.append([*names, *first, *(f"{attention[name]:.3f}" for name in shares)])
        curves += [[*names, kind, *(f"{100 * ap:.2f}" for ap in masking[kind])] for kind in ("critical", "random")]
    headers = [
        "model", "dataset", "MMD", "AP", "entropy,\nbits", "share of\nmaximum", "mass on\ncritical",
        "critical in\ntop 5%", "base\nrate", "mass on\npadding",
    ]  # fmt: skip
    curve_headers = ["model", "dataset", "masked", *(f"{kept}%" for kept in results[0]["masking"]["retention"])]
    return (
        f"Temporal shift, and the last layer's attention on test events\n{plain_table(statistics, headers, 2)}\n\n"
        f"Test AP by the share of critical nodes kept\n{plain_table(curves, curve_headers, 3)}"
    )


def write_comparison(results: Sequence[Result], parent: Path) -> str:
    """Writes the tables and figures into a folder of their own, and returns the text."""
    correlations = {
        name: {setting: pearson(*shift_points(results, name, setting)[:2]) for setting in _SETTINGS}
        for name in dict.fromkeys(result["model_name"] for result in results)
    }
    rows = [[name, *("" if r is None else f"{r:.2f}" for r in pair.values())] for name, pair in correlations.items()]
    table = plain_table(rows, ["model", *_SETTINGS])
    text = f"{diagnosis_tables(results)}\n\nPearson's R between AP and MMD (needs three datasets)\n{table}"
    folder = parent / digest([[result["run"], result["seed"], result["diagnosis"]] for result in results])
    summary = {"format_version": results[0]["format_version"], "pearson_r": correlations, "results": results}
    write_json(folder / "diagnosis.json", summary)
    write_bytes(folder / "table.txt", f"{text}\n".encode())
    save_figure(masking_figure(results), folder / "masking")
    save_figure(shift_figure(results), folder / "shift")
    return f"{text}\n\nComparison: {folder}"
