"""Users' files: every spelling of a clean file gives its events, and anything unclear gets a message."""

import bz2
import gzip
import lzma
import os
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import random_events, run

import diffdyg
from preprocessing import table
from preprocessing.event_import import import_events
from preprocessing.settings import Importing, Reading
from utils.data.datasets import read_dataset
from utils.errors import DiffDyGError
from utils.settings import build

USERS, ITEMS = ["007", "NA", "1234567890123456789", "Zoë", "7"], ["red mug", "NA", "#tea", "pen", "red mug"]
TIMES = pd.to_datetime(
    ["2024-01-05 08:00", "2024-01-13 15:30", "2024-02-01 00:00", "2024-02-01 00:01", "2024-11-12 12:00"]
)
PRICES = [1234.5, 2.25, 30.0, 4.0, 5.5]
CLEAN = pd.DataFrame({"user": USERS, "item": ITEMS, "when": TIMES, "price": PRICES})
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CSV.splitlines()


def imported(content, name="events.csv", remarks=None, **flags):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = name
    settings = build(Reading, flags), build(Importing, flags)
    return import_events(content, *settings, [] if remarks is None else remarks, flags.get("node_features"))


def as_rows(found):
    names, clock = found.ids.names, found.description["clock"]
    columns = found.events.src.tolist(), found.events.dst.tolist(), found.events.time.tolist()
    return [
        (names[u - 1], names[v - 1], clock["origin"] + t * (1e9 if clock["dates"] else 1))
        for u, v, t in zip(*columns, strict=True)
    ]


def assert_clean(found):
    assert as_rows(found) == list(zip(USERS, ITEMS, (float(time.value) for time in TIMES), strict=True))
    expected = (np.array(PRICES) - np.mean(PRICES[:3])) / np.std(PRICES[:3])  # three of five events are for training
    np.testing.assert_allclose(found.edge_features[:, 0], expected, rtol=1e-6)


def dated(layout, **options):
    return CLEAN.to_csv(index=False, date_format=layout, **options)


SPELLINGS = {
    "clean": CSV,
    "excel": "\ufeffsep=;\r\n" + CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "aligned": "\n".join(["user  item  when  price", *(f'  {u}\t"{i}"   {t}  {p}' for u, i, t, p in CLEAN.values)]),
    "old mac": CSV.replace("\n", "\r"),
    "quoted": CLEAN.to_csv(index=False, quoting=1),
    "index column": CLEAN.to_csv(),
    "r row names": "\n".join([HEADER, *(f"{k},{row}" for k, row in enumerate(ROWS, 1))]),
    "capitals and padding": "\n".join([" USER_ID , Item ,WHEN, Price", *(row.replace(",", " , ") for row in ROWS)]),
    "title": "Shop export,,,\nMade,2024-12-01,by,Ann\n,,,\n" + CSV,
    "comments": "\n".join(["# an export", "# " + HEADER, *ROWS[:2], "# more", *ROWS[2:]]),
    "empty rows": "\n\n".join([HEADER, *ROWS, ",,,", "  "]),
    "joined files": "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "trailing commas": CSV.replace("\n", ",\n"),
    "unsorted": "\n".join([HEADER, *ROWS[::-1]]),
    "thousands": CSV.replace("1234.5", '"$1,234.50"'),
    "day first": dated("%d/%m/%Y %H:%M"),
    "dotted": dated("%d.%m.%y %H:%M:%S"),
    "month first": dated("%m/%d/%Y %I:%M %p"),
    "month names": dated("%b %d, %Y %H:%M"),
    "mail": dated("%a, %d %b %Y %H:%M:%S GMT"),
    "compact": dated("%Y%m%d%H%M%S"),
    "zones": CSV.replace("2024-01-13 15:30:00", "2024-01-13T17:30:00+02:00").replace("12:00:00", "12:00:00Z"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling):
    assert_clean(imported(SPELLINGS[spelling], features="PRICE"))


def test_containers():
    for suffix, compress in (
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ):
        assert_clean(imported(compress(CSV.encode()), f"events.csv.{suffix}", features="price"))
    with zipfile.ZipFile("events.zip", "w") as archive:
        archive.writestr("events.csv", CSV)
    CLEAN.to_parquet("events.parquet")
    zoned = CLEAN.assign(when=TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"), item=CLEAN.item.astype("category"))
    for rows in (Path("events.zip"), Path("events.parquet"), CLEAN, zoned):
        assert_clean(imported(rows, features="price"))
    assert_clean(imported(CSV.encode("cp1252"), encoding="cp1252", features="3"))
    assert_clean(imported("\n".join(ROWS), time="2", features="3"))


def test_headerless_numbers_and_konect():
    assert as_rows(imported("2 1 30\n1 2 10.5\n")) == [("1", "2", 10.5), ("2", "1", 30)]
    assert as_rows(imported("% asym positive\n% 2 2 2\n1 2\t1 500\n2 3\t1 400\n")) == [("2", "3", 400), ("1", "2", 500)]


def test_nanosecond_times_and_long_ids_stay_distinct():
    found = imported(pd.DataFrame({"src": [2**62, 2**62 + 1], "dst": [1.0, 2.0], "ts": [17 * 10**17 + 1, 17 * 10**17]}))
    assert found.events.time.tolist() == [0, 1]
    assert found.ids.names == [str(2**62 + 1), "2", str(2**62), "1"]


def test_both_unicode_spellings_of_an_id_are_one_node():
    assert imported("u,i,t\nZoe\u0308,a,1\nZo\u00eb,a,2\n").ids.names == ["Zoe\u0308", "a"]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("u,i,t\na,b,01/02/2024\na,c,03/02/2024", {}, "line 2: '01/02/2024' could be 2024-02-01 .* or 2024-01-02 "),
        ("u,i,t\na,b,13/02/2024\na,c,02/13/2024", {}, "line 2 has the day first.*line 3 has the month first"),
        ('u,i,t\na,b,"1,234"\na,c,5', {}, "line 2: '1,234' could be 1.234 or 1234"),
        (
            "u,i,t\n\na,b,1\n,b,2\na,b,soon\na,b,3,4\na,b,5",
            {},
            "(?s)3 bad rows.*line 4: the source is empty.*line 5: the time is not a number: 'soon'.*line 6: .*3 fields",
        ),
        ('u,i,t\n"a\nb",c,1\na,b,inf\na,b,2', {}, "line 4: the time is not a number"),
        ("u,i,t\na,b,2024-02-30\na,b,2024-13-01\na,b,10:30\na,b,now\na,b,2024-01-01", {}, "4 bad rows"),
        ('u,i,t\na,b,1\na,"b,2\na,b,3\na,b,4', {"skip_bad_rows": True}, "line 3: a quote is never closed"),
        ("1 2 1 500\n2 3 1 400", {}, "Say with --time which column"),
        ("user,sender,item,ts\na,b,c,1", {}, "Say with --source which column"),
        (CSV, {"time": "moment"}, "no column 'moment' for --time. Its columns are: 'user'"),
        (CSV, {"source": "item", "destination": "1"}, "must name different columns"),
        (CSV, {"label": "price"}, "line 2: the label is not 0 or 1"),
        (CSV, {"val_time": "2024-06-01", "test_time": "2024-02-01"}, "must leave events before, between and after"),
        (CSV.encode("cp1252"), {}, "Give its --encoding"),
        (gzip.compress(CSV.encode(), mtime=0)[:60], {"name": "cut.gz"}, "cannot be read"),
        ("", {}, "is empty"),
        (HEADER, {}, "holds no events"),
        (pd.DataFrame({"u": [2.0**60], "i": [1], "t": [1]}), {}, "row 1: the source is a float too large"),
    ],
)
def test_unclear_input_is_refused_with_its_cause(content, flags, message):
    with pytest.raises(DiffDyGError, match=message):
        imported(content, **flags)


def test_flags_settle_what_the_file_does_not():
    assert imported("u,i,t\na,b,01/02/2024\na,c,03/02/2024", date_order="day_first").events.time.tolist() == [
        0,
        2 * 86400,
    ]
    assert as_rows(imported('u,i,t\na,b,"1,234"\na,c,5', decimal=",")) == [("a", "b", 1.234), ("a", "c", 5)]


def test_input_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 4)
    for rows in (CSV, CLEAN):
        with pytest.raises(DiffDyGError, match="The limits are 4 rows"):
            imported(rows)


def test_features_are_fitted_on_the_training_period_only():
    rows = pd.DataFrame({"u": ["a", "b"] * 3, "i": ["a", "x"] * 3, "t": range(6), "size": [1, None, 3, 50, 60, 70]})
    rows["kind"], rows["code"], rows["bad"] = (
        ["web", "app", "web ", "new", "", "APP"],
        [5, 6, 5, 6, 5, 7],
        ["yes", "No"] * 3,
    )
    flags = {
        "features": "size,kind",
        "categorical": "code",
        "label": "bad",
        "val_time": 2,
        "test_time": 4,
        "bipartite": True,
    }
    Path("nodes.csv").write_text("id,side,age\na,source,10\nb,source,30\na,destination,20\nz,destination,120\n")
    found = imported(rows, **flags, node_features="nodes.csv")
    assert found.edge_features.tolist() == [
        [-1, 0, 1, 1, 0],
        [0, 1, 0, 0, 1],
        [1, 0, 1, 1, 0],
        [48, 0, 0, 0, 1],
        [58, 0, 0, 1, 0],
        [68, 1, 0, 0, 0],
    ]
    assert (found.ids.names, found.events.dst.tolist()) == (["a", "b", "a", "x", "z"], [3, 4] * 3)
    np.testing.assert_allclose(found.node_features[:, 0] * np.std([10, 30, 20]), [-10, 10, 0, 0, 100], rtol=1e-6)
    assert found.labels.tolist() == [1, 0] * 3
    Path("nodes.csv").write_text("id,age\na,10\n")
    with pytest.raises(DiffDyGError, match="line 2: a source and a destination have this id"):
        imported(rows, **flags, node_features="nodes.csv")


def test_the_command_reports_counts_and_never_leaves_half_a_dataset(capsys):
    events = random_events(count=500)
    Path("shop.csv").write_text(
        "u,i,t,w\n"
        + "".join(
            f"n{u},n{v},{t},{e}\n" for u, v, t, e in zip(*(c.tolist() for c in vars(events).values()), strict=True)
        )
        + "n1,,7,1\n"
    )
    assert run("preprocess_data", input="shop.csv") == 1
    assert not Path("processed_data/shop").exists()
    assert run("preprocess_data", "--skip_bad_rows", input="shop.csv", features="w") == 0
    report = capsys.readouterr().out
    assert "Dropped 1 row where the destination is empty" in report
    assert (
        f"{1 - len(set(zip(events.src.tolist(), events.dst.tolist(), strict=True))) / 500:.1%} of events repeat"
        in report
    )
    (bank,) = diffdyg.evaluate("EdgeBank", "shop", num_runs=1)
    assert f"AP {100 * bank['negatives']['random']['test']['average_precision']:.2f}" in report
    with pytest.raises(DiffDyGError, match="scaled on events"):
        diffdyg.evaluate("EdgeBank", "shop", val_ratio=0.4)

    # As DyGLib reads them.
    frame, folder = pd.read_csv("processed_data/shop/ml_shop.csv"), Path("processed_data/shop")
    assert list(frame.columns) == ["Unnamed: 0", "u", "i", "ts", "label", "idx"]
    assert (np.load(folder / "ml_shop.npy").shape, np.load(folder / "ml_shop_node.npy").shape) == ((501, 1), (19, 1))
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert "activity.png" in before
    assert run("preprocess_data", "--skip_bad_rows", input="shop.csv") == 1
    assert "Give --overwrite" in capsys.readouterr().err
    assert run("preprocess_data", "--overwrite", input="shop.csv") == 1
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert run("preprocess_data", "--overwrite", "--skip_bad_rows", input="shop.csv") == 0
    assert read_dataset(folder, "shop").edge_features.shape[1] == 0
    Path("shop.csv").rename(folder / "mine.csv")
    assert run("preprocess_data", "--overwrite", "--skip_bad_rows", input=folder / "mine.csv", dataset_name="shop") == 1
    assert "would delete mine.csv" in capsys.readouterr().err


def test_temporal_data():
    events = random_events()
    data = SimpleNamespace(
        src=events.src, dst=events.dst, t=events.time.long(), msg=torch.randn(300, 3), y=events.src % 2
    )
    dataset = read_dataset(diffdyg.preprocess(data, "pyg"), "pyg")
    assert torch.equal(dataset.labels, data.y.float())
    assert torch.corrcoef(torch.stack([dataset.edge_features[1:, 2], data.msg[:, 2]]))[0, 1] > 0.9999


def raw_layout(path, events):
    path.parent.mkdir(parents=True)
    rows = zip(*(column.tolist() for column in vars(events).values()), strict=True)
    path.write_text(
        "user,item,timestamp,label,features\n" + "".join(f"{u - 1},{v - 1},{t},0,{e},0.5\n" for u, v, t, e in rows)
    )


@pytest.mark.parametrize(("name", "offset"), [("mooc", 18), ("CanParl", 0)])
def test_dyglibs_raw_layout(name, offset):
    events = random_events()
    raw_layout(Path(f"DG_data/{name}/{name}.csv"), events)
    assert run("preprocess_data", dataset_name=name) == 0
    dataset = read_dataset(Path("processed_data", name), name)
    assert torch.equal(dataset.events.dst, events.dst + offset)
    assert dataset.edge_features[1:].tolist() == [[edge, 0.5] for edge in range(1, 301)]


def test_tgb_keeps_its_own_split_and_negatives(capsys):
    from tgb.linkproppred.dataset import LinkPropPredDataset
    from tgb.utils.info import PROJ_DIR

    raw_layout(Path("DG_data/tgbl_uci/tgbl-uci_edgelist.csv"), random_events(count=900, start=50))
    tgb = LinkPropPredDataset("tgbl-uci", root=os.path.relpath("DG_data", PROJ_DIR), download=False)
    keys = list(zip(*(tgb.full_data[column] for column in ("sources", "destinations", "timestamps")), strict=True))
    negatives = {(u, v, t): np.setdiff1d(tgb.full_data["destinations"], v)[: 3 + t % 5] for u, v, t in keys}
    for mode in ("val", "test"):
        Path(tgb.meta_dict[f"{mode}_ns"]).write_bytes(pickle.dumps(negatives))
    assert run("preprocess_data", dataset_name="tgbl-uci") == 0
    assert (
        f"{tgb.train_mask.sum()} training, {tgb.val_mask.sum()} validation, {tgb.test_mask.sum()} test\n"
        in capsys.readouterr().out
    )

    (result,), reciprocal = (
        diffdyg.evaluate("Heuristic", "tgbl-uci", heuristic="recency", num_negatives="dataset", num_runs=1),
        [],
    )
    for u, v, t in np.array(keys)[tgb.test_mask]:
        last = {b: when for a, b, when in keys if a == u and when < t}
        others = np.array([last.get(node, -1) for node in negatives[u, v, t]])
        reciprocal.append(1 / (1 + ((others > last.get(v, -1)).sum() + (others >= last.get(v, -1)).sum()) / 2))
    assert result["ranking"]["metrics"]["all"]["mrr"] == pytest.approx(np.mean(reciprocal))

    Path(tgb.meta_dict["val_ns"]).write_bytes(pickle.dumps(print))
    assert run("preprocess_data", "--overwrite", dataset_name="tgbl-uci") == 1
    assert "not plain data" in capsys.readouterr().err
