"""Predictions in the user's ids. test_contracts.py checks each model's scores; these check what is around them."""

import io
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_events, run

import diffdyg
from serving import lists

USERS = ["007", "NA", "alice", "=1+1", *(f"u{k}" for k in range(16))]
ITEMS = ["007", "@tea", "-5", "a\x1b[31m", *(f"i{k}" for k in range(16))]
EVENTS = random_events(count=900, moments=400)
ROWS = pd.DataFrame(
    {
        "buyer": [USERS[node - 1] for node in EVENTS.src],
        "item": [ITEMS[node - 1] for node in EVENTS.dst],
        "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(EVENTS.time.numpy(), "h"),
        "price": EVENTS.edge.numpy() % 7,
    }
)
MODEL = {"model_name": "JODIE", "dataset_name": "shop"}
LATER = "2024-06-01"


@pytest.fixture
def predictor():
    diffdyg.preprocess(ROWS, "shop", source="buyer", bipartite=True, features=["price"])
    return diffdyg.train(**MODEL, num_epochs=1)


def printed(capsys, *words, **flags):
    capsys.readouterr()
    assert run("predict_links", *words, **MODEL | flags) == 0
    return capsys.readouterr().out


def test_top_k_is_the_best_of_the_scores(predictor):
    items = sorted(set(ROWS.item))
    for exclude_seen in (False, True):
        found = predictor.top_k(["u9", "stranger"], k=4, exclude_seen=exclude_seen)
        for user, own in found.groupby("source"):
            allowed = [
                item for item in items if not (exclude_seen and ((ROWS.buyer == user) & (ROWS.item == item)).any())
            ]
            scores = dict(zip(allowed, predictor.score(user, allowed), strict=True))
            np.testing.assert_allclose(own.score, sorted(scores.values())[::-1][:4], atol=1e-6)
            np.testing.assert_allclose(own.score, [scores[item] for item in own.destination], atol=1e-6)
            assert own["rank"].tolist() == [1, 2, 3, 4]
    assert set(predictor.top_k(k=1).source) == set(ROWS.buyer)
    early = ROWS.when[5]
    assert set(predictor.top_k("007", 99, early).destination) == set(ROWS.item[ROWS.when < early])
    assert not predictor.knows("stranger")


def test_time_defaults_to_just_after_the_last_event(predictor):
    after = ROWS.when.max() + pd.Timedelta("1h")
    assert predictor.score("NA", "007") == predictor.score("NA", "007", after) != predictor.score("NA", "007", LATER)
    assert predictor.score([], []).shape == (0,)
    with pytest.raises(diffdyg.DiffDyGError, match="2 sources, 3 destinations"):
        predictor.score(["a", "b"], ["x", "y", "z"])
    with pytest.raises(diffdyg.DiffDyGError, match="is not a date"):
        predictor.score("NA", "007", 12)


def test_observing_is_all_or_nothing_and_scales_features_as_the_import_did(predictor):
    new = pd.DataFrame({"buyer": "carol", "item": "007", "when": [LATER] * 200, "price": 3})
    before = predictor.score("carol", "007", "2025-01-01")
    for rows, message in (
        (new.assign(when=[LATER] * 199 + ["2204-03-02"]), "2204-03-02T00:00:00Z is far from the known ones"),
        (new.drop(columns="price"), "no column 'price'"),
    ):
        with pytest.raises(diffdyg.DiffDyGError, match=message):
            predictor.observe(rows)
    assert not predictor.knows("carol")
    predictor.observe(new)
    assert predictor.score("carol", "007", "2025-01-01") != before
    features = predictor._known.live.graph.past.edge_features
    assert features[-1] == features[3] != features[4]  # event 3 had the same price


def test_output_formats_keep_ids_as_text(predictor, capsys):
    expected = predictor.top_k(["=1+1", "007"], 30)
    ask = "--source", "=1+1", "007", "--top_k", "30"
    assert pd.DataFrame(json.loads(printed(capsys, *ask, format="json"))).values.tolist() == expected.values.tolist()
    table = pd.read_csv(io.StringIO(printed(capsys, *ask, format="csv")), dtype=str)
    assert set(table.source) == {"'=1+1", "007"}
    assert {"'@tea", "-5", "007"} <= set(table.destination)
    assert "\x1b" not in printed(capsys, *ask)


def test_files_of_queries_sources_and_newer_events(predictor, capsys):
    Path("queries.csv").write_text(f"Item;Buyer;When\n007;NA;{LATER}\nnew;007;13/03/2024\n")
    assert printed(capsys, input="queries.csv", output="scores.json") == ""
    scores = json.loads(Path("scores.json").read_text())
    assert [(row["source"], row["time"]) for row in scores] == [
        ("NA", "2024-06-01T00:00:00Z"),
        ("007", "2024-03-13T00:00:00Z"),
    ]
    assert [row["score"] for row in scores] == list(
        predictor.score(["NA", "007"], ["007", "new"], [LATER, "2024-03-13"])
    )
    assert run("predict_links", **MODEL, input="queries.csv", output="scores.json") == 1

    for content in ("Mary Ann\nNA\n007\n", "buyer\nMary Ann\nNA\n007\n"):
        Path("users.txt").write_text(content)
        assert [row["source"] for row in json.loads(printed(capsys, input="users.txt", top_k=1, format="json"))] == [
            "Mary Ann",
            "NA",
            "007",
        ]

    Path("new.csv").write_text(f"buyer,item,when,price\ncarol,lamp,{LATER},2\n")
    printed(capsys, observe="new.csv", export="portable")
    assert diffdyg.load("portable").knows("lamp", destination=True)
    embeddings = pd.DataFrame(json.loads(printed(capsys, "--embeddings", checkpoint="portable", format="json")))
    assert embeddings.shape == (ROWS.buyer.nunique() + ROWS.item.nunique() + 2, 2 + 172)
    assert embeddings[embeddings.node == "007"].side.tolist() == ["source", "destination"]


def test_saving_replaces_nothing_by_accident(predictor):
    Path("mine").mkdir()
    Path("mine/notes.txt").touch()
    diffdyg.train("EdgeBank", "shop").save("bank")
    for folder, overwrite in (("mine", True), (predictor.folder, True), ("bank", False)):
        with pytest.raises(diffdyg.DiffDyGError, match="Choose a new folder"):
            predictor.save(folder, overwrite)
    assert diffdyg.load(predictor.save("bank", overwrite=True)).model_name == "JODIE"


def test_a_model_without_training_predicts_at_once(capsys):
    diffdyg.preprocess(ROWS, "shop", source="buyer")
    found = json.loads(
        printed(capsys, model_name="Heuristic", heuristic="recency", source="alice", top_k=1, format="json")
    )
    last = ROWS[(ROWS.buyer == "alice")].iloc[-1]
    assert found[0]["destination"] == last["item"]
    assert run("predict_links", model_name="Heuristic", dataset_name="shop", embeddings=True) == 1
    assert "no embedding" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("top.tsv", lambda path: pd.read_csv(path, sep="\t", dtype={"destination": str})),
        ("top.CSV.gz", lambda path: pd.read_csv(path, dtype={"destination": str})),
        ("top.jsonl", lambda path: pd.read_json(path, lines=True, dtype=False)),
        ("top.parquet", pd.read_parquet),
    ],
)
def test_output_is_what_its_name_says(name, read, predictor, capsys, monkeypatch):
    monkeypatch.setattr(lists, "score_against", partial(lists.score_against, cells=40))  # so that it comes in parts
    Path("stock.txt").write_text("007\ni3\nlamp\n")
    printed(capsys, "--all_sources", candidates="stock.txt", output=name)
    found, expected = read(name), predictor.top_k(candidates=["007", "i3", "lamp"])
    assert found.destination.tolist() == expected.destination.tolist()
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)
    assert len(found) == 3 * ROWS.buyer.nunique()


def test_our_own_csv_reads_back_and_replaces_a_file_through_its_link(predictor, capsys):
    Path("private.csv").touch(mode=0o600)
    Path("top.csv").symlink_to("private.csv")
    printed(capsys, "--overwrite", source="=1+1", top_k=30, output="top.csv")
    assert (Path("top.csv").is_symlink(), Path("private.csv").stat().st_mode & 0o777) == (True, 0o600)
    scores = predictor.score_table("top.csv", source="source", destination="destination")
    assert scores.score.tolist() == pytest.approx(pd.read_csv("top.csv").score.tolist(), abs=1e-6)
    assert run("predict_links", **MODEL, source="NA", output="top.xlsx") == 1
    assert "Cannot write .xlsx" in capsys.readouterr().err


def test_an_id_outside_the_consoles_encoding_is_spelled_out(predictor, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert run("predict_links", **MODEL, source="李") == 0
    assert b"\\u674e" in sys.stdout.buffer.getvalue()


def test_a_destination_is_embedded_as_it_is_scored(predictor):
    table = predictor.embeddings().set_index(["side", "node"])
    ends = (torch.tensor(table.loc[key].to_numpy()) for key in (("source", "alice"), ("destination", "i3")))
    assert predictor.model.decoder(*ends).sigmoid().item() == pytest.approx(predictor.score("alice", "i3")[0], abs=1e-6)
