"""The docs' examples run as written, in a checkout and from the installed wheel."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hatchling.builders.wheel import WheelBuilder
from helpers import MODELS, ROOT, run

import diffdyg
from models.registry import find_model
from utils.settings import settings_of


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    """(script, arguments) of each line like `python script.py …`."""
    lines = [shlex.split(line) for block in blocks(page, "sh") for line in block.splitlines()]
    return [(words[1].removesuffix(".py"), words[2:]) for words in lines]


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example_result():
    return json.loads(Path("saved_results/Recall/synthetic/Recall_seed0.json").read_text())


@pytest.fixture
def example():
    (source,) = blocks("adding_a_model.md", "python")
    assert len(source.splitlines()) < 40
    Path("Recall.py").write_text(source)
    return source


def test_the_example_model_in_a_checkout(example):
    for script, words in commands("adding_a_model.md"):
        assert run(script, *words) == 0
    first = example_result()
    assert float(first["test metrics"]["average_precision"]) > 0.75
    script, words = commands("adding_a_model.md")[0]
    for edit, same_run in ((example + "# a comment\n", True), (example.replace("5 * met", "4 * met"), False)):
        Path("Recall.py").write_text(edit)
        run(script, *words)
        assert (example_result()["run"] == first["run"]) == same_run


def test_the_example_model_as_a_file_in_models(example):
    ignored = shutil.ignore_patterns(
        ".*", "saved_models", "saved_results", "processed_data", "DG_data", "logs", "__pycache__", "docs"
    )
    shutil.copytree(ROOT, "checkout", ignore=ignored)
    shutil.move("Recall.py", "checkout/models")
    assert re.search(
        r"\b([5-9]|\d\d) passed",
        succeed(
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "tests/test_contracts.py",
            "-k",
            "Recall",
            cwd="checkout",
        ),
    )


def test_the_wheel_adds_one_name_and_works_beside_a_users_own_modules(example):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory="dist", versions=["standard"])
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "diffdyg",
        f"diffdyg-{diffdyg.__version__}.dist-info",
    }
    succeed(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", "site", wheel)
    for name in ("utils", "models", "training", "preprocessing"):
        Path(f"{name}.py").write_text("raise SystemExit('the user’s own module was imported')")
    installed = {"env": os.environ | {"PYTHONPATH": os.pathsep.join([".", "site"])}}
    for script, words in commands("adding_a_model.md"):
        succeed("site/bin/diffdyg", script, *words, **installed)
    assert float(example_result()["test metrics"]["average_precision"]) > 0.75
    flags = "--model_name DiffDyG --dataset_name synthetic --num_runs 1 --num_epochs 1 --num_neighbors 2 --num_layers 1"
    assert "transductive" in succeed("site/bin/diffdyg", "train_link_prediction", *flags.split(), **installed)

    saved = next(Path("saved_models/Recall").rglob("seed0"))
    with pytest.raises(diffdyg.DiffDyGError, match="never runs code"):
        diffdyg.load(saved)
    assert len(diffdyg.load(saved, model_file="Recall.py").top_k("1", 3)) == 3


def test_the_walk_through(capsys):
    make_events, in_python = blocks("your_own_data.md", "python")
    exec(make_events, {})
    for script, words in commands("your_own_data.md"):
        assert run(script, *words) == 0
    top, events = pd.read_csv("top.csv", dtype=str), pd.read_csv("events.csv", dtype=str)
    assert len(top) == 3 * events.user.nunique()
    assert top.merge(events, left_on=["source", "destination"], right_on=["user", "item"]).empty
    exec(in_python, {})
    assert capsys.readouterr().out.count("carol") == 5


def test_every_public_name_loads():
    assert all(getattr(diffdyg, name) for name in diffdyg.__all__)


def test_the_models_page_lists_every_model_and_flag():
    page = (ROOT / "docs" / "models.md").read_text()
    shared, sections = page.split("\n## ")[1], page.split("\n## ")[2:]
    for name in MODELS:
        (section,) = [text for text in sections if name.removesuffix("+DA") in text.splitlines()[0].split(", ")]
        assert name in page
        section += (ROOT / "docs" / "history_rank.md").read_text() if name == "HistoryRank" else ""
        assert [
            flag
            for flag in settings_of(find_model(name).config_class)
            if not re.search(f"--(no_)?{flag}", section + shared)
        ] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, target, anchor)
