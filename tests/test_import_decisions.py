"""What the import decides, what it asks, and what the answers do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run
from test_import import as_rows, imported

import diffdyg
from preprocessing.times import clock_of
from utils.data.datasets import read_dataset
from utils.errors import DiffDyGError

DRAW = np.random.default_rng(0)
A, B = DRAW.integers(30, size=(2, 300))
SECONDS = np.cumsum(DRAW.integers(1, 5000, 300))
UNIX = 1_600_000_000 + SECONDS


def log(**columns):
    return pd.DataFrame({"src": A, "dst": B, "time": UNIX} | columns)


def dataset(rows, name="x", **flags):
    return read_dataset(diffdyg.preprocess(rows, name, **flags), name)


@pytest.fixture(autouse=True)
def _without_plots(monkeypatch):
    monkeypatch.setattr("preprocessing.summary._plot_activity", lambda *_: None)


@pytest.mark.parametrize(
    ("names", "bipartite"),
    [
        (("user", "item"), True),
        (("CustomerID", "StockCode"), True),
        (("userId", "movieId"), True),
        (("item_id", "user_id"), True),
        (("u", "i"), False),
        (("user", "friend"), False),
        (("reviewer", "book_author"), False),
        (("from_page", "to_page"), False),
    ],
)
def test_names_of_two_kinds_of_thing_are_bipartite(names, bipartite):
    rows, roles = log().set_axis([*names, "time"], axis=1), {"source": names[0], "destination": names[1]}
    assert len(imported(rows, **roles).ids) == (60 if bipartite else 30)
    assert len(imported(rows, **roles, bipartite=not bipartite).ids) == (30 if bipartite else 60)


CONTACTS = log(src=np.minimum(A, B), dst=np.maximum(A, B))
ONE_CLASH = log(dst=np.where(B == 0, 0, B + 100))
NUMBERED_APART = log(src=A + 30 * (B % 2), dst=B)  # 60 users and 30 items, each from 0
DAYS = pd.to_datetime(UNIX, unit="s")


@pytest.mark.parametrize(
    ("rows", "flags", "question", "answer"),
    [
        (CONTACTS, {}, "No pair ever occurs reversed", {"undirected": False}),
        (ONE_CLASH, {}, "1 of 59 ids, such as '0', .* --bipartite", {"bipartite": False}),
        (NUMBERED_APART, {}, "29 of 60 ids, .* --bipartite if 'src' and 'dst'", {"bipartite": True}),
        (log().rename(columns={"src": "user", "dst": "drug"}), {"destination": "drug"}, "--bip", {"bipartite": True}),
        (log().rename(columns={"src": "user", "dst": "item"}), {"undirected": True}, "two", {"bipartite": False}),
        (log(src=np.where(A < 20, "NULL", A)), {}, "'NULL' is in 1.. of 300 events", {"null_ids": False}),
        (log(time=A * 100, flight_date=DAYS), {}, "'flight_date' may", {"time": "flight_date"}),
        (log(time=DAYS.strftime("%H:%M"), day=DAYS.date), {}, "--time 'day' 'time'", {"time": ["day", "time"]}),
        (log(target=B % 5).rename(columns={"dst": "song"}), {}, "'song' or 'target'", {"destination": "song"}),
        (log(target=B % 2).rename(columns={"dst": "x"}), {}, "looks like a label", {"destination": "x"}),
        (pd.DataFrame({0: SECONDS, 1: A, 2: B}), {}, "--time 0", {"time": "0", "source": "1", "destination": "2"}),
        (pd.DataFrame({0: A, 1: B, 2: A % 5}), {}, "may not be the time", {"time": "2"}),
        (log(time=DAYS.strftime("%y/%m/%d")), {}, "year_first", {"date_order": "year_first"}),
        (log(w=[f"{k % 9 + 1}.500" for k in A]), {"features": "w"}, "could be .*5 or .500", {"decimal": ","}),
        (log(w=[f"{k}.5 kg" for k in A]), {"features": "w"}, "numbers with text", {"categorical": "w"}),
    ],
)
def test_a_question_and_its_answer(rows, flags, question, answer):
    with pytest.raises(DiffDyGError, match=question):
        imported(rows, **flags)
    assert len(imported(rows, **flags | answer).events) == 300


def test_replies_show_one_kind_of_node_though_the_last_ids_only_send():
    src, dst = np.random.default_rng(0).integers((400, 300), size=(2000, 2)).T
    rows = pd.DataFrame({"src": src, "dst": dst, "time": np.arange(2000)})
    with pytest.raises(DiffDyGError, match="Give --bipartite if"):
        imported(rows)
    replies = rows[src < 300][::5].rename(columns={"src": "dst", "dst": "src"})
    assert not imported(pd.concat([rows, replies])).description["bipartite"]


def test_null_ids_make_bad_rows():
    found = imported(log(src=np.where(A < 20, "NULL", A)), null_ids=True, skip_bad_rows=True)
    assert len(found.events) == (A >= 20).sum()


def test_konect_says_its_kind():
    rows = CONTACTS.assign(weight=1)[["src", "dst", "weight", "time"]].to_csv(sep=" ", header=False, index=False)
    kinds = [imported(f"% {word} positive\n{rows}").description for word in ("bip", "sym", "asym")]
    assert [(kind["bipartite"], kind["undirected"]) for kind in kinds] == [(True, False), (False, True), (False, False)]


def test_undirected_events_do_not_depend_on_how_they_were_listed():
    one, other = dataset(CONTACTS, "one", undirected=True), dataset(log(), "other", undirected=True)
    assert one.undirected and one.fingerprint == other.fingerprint
    rows = as_rows(imported(CONTACTS, undirected=True))
    assert [sorted(map(int, row[:2])) for row in rows] == CONTACTS[["src", "dst"]].values.tolist()
    assert 0.4 < np.mean([int(u) < int(v) for u, v, _ in rows]) < 0.6
    assert dataset(pd.DataFrame(rows), "directed").fingerprint != one.fingerprint


def test_models_see_the_same_times_in_any_unit():
    units = {"seconds": UNIX, "nano": UNIX * 10**9, "dates": DAYS, "relative": SECONDS * 7, "hours": SECONDS / 3600}
    found = {name: dataset(log(time=time), name) for name, time in units.items()}
    assert len({found[name].fingerprint for name in ("seconds", "nano", "dates", "relative")}) == 1
    torch.testing.assert_close(found["hours"].events.time, found["seconds"].events.time, rtol=1e-12, atol=1e-6)
    assert pd.read_csv("processed_data/relative/ml_relative.csv").ts.tolist() == list(7 * (SECONDS - SECONDS[0]))
    assert not found["dates"].hold_out_nodes

    later = dataset(log(time=np.where(np.arange(300) < 211, UNIX, UNIX + 10**6)), "later")
    assert torch.equal(later.events.time[:211], found["seconds"].events.time[:211])

    gap = float(found["dates"].events.time[1]) / (UNIX[1] - UNIX[0])
    for name in ("seconds", "nano", "dates"):
        clock = clock_of(found[name])
        assert clock.duration("7d") == pytest.approx(7 * 86400 * gap)
        assert clock.show_duration(clock.duration("90min")) == "1.5h"
    assert clock_of(found["hours"]).duration("2") == pytest.approx(7200 * gap)
    with pytest.raises(DiffDyGError, match="--time_unit"):
        clock_of(found["hours"]).duration("2h")
    assert clock_of(dataset(log(time=SECONDS / 3600), time_unit="h")).duration("30min") == pytest.approx(1800 * gap)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.append(UNIX[1:], UNIX[0] * 1000), "row 300: the time is in ms, and the others are in s"),
        (np.append(DAYS[1:].strftime("%Y%m%d").astype(int), 0), "row 300: the time is not a date"),
        (np.append(DAYS[1:].strftime("%d/%m/%y"), "31/02/20"), "row 300: the time is not a date"),
        (np.append(DAYS[1:].astype(str), "2020-09-20 10:00 CST"), "row 300: the time is not a date"),
    ],
)
def test_one_odd_time_is_a_bad_row(times, message):
    with pytest.raises(DiffDyGError, match=f"(?s)1 bad row.*{message}"):
        imported(log(time=times))


def test_a_typed_format_is_not_second_guessed():
    with pytest.raises(DiffDyGError, match="line 3: the time is not a date"):
        imported("u,i,t\na,b,01/02/2024\na,b,02/13/2024", time_format="%d/%m/%Y")


def test_a_far_time_and_unix_dates_are_shown(capsys):
    dataset(log(time=np.append(0, UNIX[1:])))
    report = capsys.readouterr().err
    assert "1 of them, such as 0 (1970-01-01T00:00:00Z), lie far" in report
    assert f"to {UNIX[-1]} ({DAYS[-1].isoformat()}Z)" in report


def test_a_split_column():
    parts = np.repeat(["Train", "valid", "TEST"], [200, 70, 30])
    found = dataset(log(part=parts, w=A), split="part", features="w")
    assert [int((found.events.time <= end).sum()) for end in found.split_times] == [200, 270]
    assert found.description["scaled_until"] == found.split_times[0] == found.events.time[199]
    assert found.description["features"][0]["mean"] == pytest.approx(A[:200].mean())
    with pytest.raises(DiffDyGError, match="--split must follow time"):
        imported(log(part=parts[::-1]), split="part")


def test_features_keep_their_meaning():
    region = np.array(["EU", "NA", "None", "eu", ""])[A % 5]
    weight = np.where(A == 0, "Infinity", np.where(A == 1, "cheap", A))
    remarks = []
    rows = log(region=region, weight=weight, shop=[f"s{k}" for k in np.arange(300) % 100], sign=2 * (B % 2) - 1)
    found = imported(rows, remarks=remarks, features=["region", "weight", "shop"], label="sign")
    assert found.description["features"][0]["categories"] == ["EU", "eu", "NA", "None"]
    assert found.edge_features[:, :4].tolist() == [
        [text == name for name in ("EU", "eu", "NA", "None")] for text in region
    ]
    assert not found.edge_features[A < 2, 4].any()
    assert any(f"In {(A < 2).sum()} of 300 rows 'weight' has no number" in remark for remark in remarks)
    codes = found.edge_features[:, 5:]
    assert codes.shape[1] == 16 and len(np.unique(codes, axis=0)) == 100 and (codes[:100] == codes[200:]).all()
    assert found.labels.tolist() == (B % 2).tolist()


def test_an_item_without_events_takes_its_side_from_the_columns_name():
    Path("items.csv").write_text("item_id,price\n1,10\n2,30\n99,50\n")
    found = imported("user,item,time\n1,1,1\n2,2,2\n1,2,3\n1,1,4", node_features="items.csv")
    assert (found.ids.names, found.ids.is_destination) == (["1", "2", "1", "2", "99"], [False] * 2 + [True] * 3)
    assert found.node_features[:, 0].tolist() == [0, 0, -1, 1, 3]


def test_control_characters_in_names_are_not_printed(capsys):
    log().assign(**{"a\x1b[2J": "x", "b\x1b[2J": "?"}).to_csv("events.csv", index=False)
    assert run("preprocess_data", input="events.csv", features="3") == 0
    assert run("preprocess_data", "--overwrite", input="events.csv", time="none") == 1
    output = "".join(capsys.readouterr())
    assert "\x1b" not in output and "\\x1b" in output


def test_processed_files_need_not_be_sorted():
    folder = diffdyg.preprocess(log(w=A), "x", features="w")
    before = read_dataset(folder, "x").fingerprint
    pd.read_csv(folder / "ml_x.csv", index_col=0)[::-1].to_csv(folder / "ml_x.csv")
    assert read_dataset(folder, "x").fingerprint == before


def test_a_long_test_is_scored_on_its_start(monkeypatch, capsys):
    lines = []
    for longest in (45, 44):
        monkeypatch.setattr("preprocessing.summary._LONG_TEST", longest)
        dataset(log(), overwrite=True)
        monkeypatch.setattr("preprocessing.summary._SCORED_OF_A_LONG_TEST", 44)
        lines += [line for line in capsys.readouterr().err.splitlines() if line.startswith("EdgeBank")]
    whole, start = (float(line.split()[2].rstrip(",")) for line in lines)
    assert "on the first 44 test events" in lines[1] and abs(whole - start) < 2
