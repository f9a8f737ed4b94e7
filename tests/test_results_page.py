import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

from experiments.results_page import PAGES, filled


def test_the_pages_show_the_committed_results():
    listed = subprocess.run(["git", "ls-files", "saved_results"], cwd=ROOT, capture_output=True, text=True, check=False)
    if listed.returncode:
        pytest.skip("needs git to tell the committed results from a user's own")
    for name in listed.stdout.splitlines():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, name)
    pages = [(ROOT / page).read_text("utf-8") for page in PAGES]
    assert filled(pages, Path("saved_results")) == pages

    (path,) = Path("saved_results/HistoryBoost/uci").glob("*/HistoryBoost_seed0.json")
    result = json.loads(path.read_text())
    result["negatives"]["random"]["test"]["average_precision"] -= 0.1
    path.write_text(json.dumps(result))
    assert all(new != old for new, old in zip(filled(pages, Path("saved_results")), pages, strict=True))
