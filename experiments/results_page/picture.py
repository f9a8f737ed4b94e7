"""The README's picture: how well each model ranks on uci, against the time that it takes."""

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from experiments.results_page.ranking_tables import SAMPLE, SAMPLE_SIZE, next_event_runs
from experiments.results_page.runs import RULES, Results, label, mean
from utils.plotting import panels, style

_LOG = "uci"


def mrr_against_time(results: Results) -> Figure:
    figure, (plot,) = panels(1, width=7, height=3.4)
    for index, (name, by_log) in enumerate(next_event_runs(results, SAMPLE).items()):
        if not (run := by_log[_LOG]):
            continue
        seconds = (mean(run, "train_cpu_seconds") or 0) + (mean(run, "ranking_cpu_seconds") or 0)
        look = style(index)
        look.update(markersize=7, linestyle="", label=label(name, {_LOG: run}))
        look["fillstyle"] = "none" if run[0]["model"] == RULES else "full"
        plot.errorbar(seconds, mean(run, "mrr") or 0, mean(run, "mrr_error"), **look)
    plot.set(xscale="log", ylim=(0, None), ylabel=f"Test MRR on {_LOG} (%)")
    plot.set_xlabel(f"Seconds on one core to train, and then to rank {SAMPLE_SIZE} events")
    plot.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    return figure
