"""Files as the field publishes them. Those of import_cases/ are made up, and each has its right result in case.json."""

import csv
import io
import json
import random
import re
import shlex
import uuid
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, run
from pyarrow import parquet
from test_import import CLEAN, CSV, HEADER, ROWS, as_rows, assert_clean, imported

from commands.parsing import parse_flags
from preprocessing import text_files
from preprocessing.settings import Importing, Reading
from utils.errors import DiffDyGError

CASES = ROOT / "tests" / "import_cases"
ANSWERS = {
    "sociopatterns_tij": ["--time", "0", "--source", "1", "--destination", "2"],
    "two_digit_year_first": ["--time_format", "%y-%m-%d"],
}


@pytest.mark.parametrize("name", sorted(folder.name for folder in CASES.iterdir()))
def test_published_layouts(name, monkeypatch):
    monkeypatch.chdir(CASES / name)
    case = json.loads(Path("case.json").read_text())

    def read(*more):
        return imported(Path(case["file"]), **parse_flags([*case["flags"], *more], "", (Reading, Importing), False))

    if name in ANSWERS:
        with pytest.raises(DiffDyGError, match=case["or_an_error_naming"]):
            read()
    found, expected = read(*ANSWERS.get(name, [])), case["expect"]
    times = [time for _, _, time in as_rows(found)]
    ends = found.description.get("split_times", [])
    measured = {
        "events": len(found.events),
        "nodes": len(found.events.nodes()),
        "first_time": times[0],
        "last_time": times[-1],
        "edge_features": found.edge_features.shape[1],
        "has_id": expected.get("has_id") in found.ids.names and expected["has_id"],
        "split": np.bincount(np.searchsorted(ends, found.events.time.numpy())).tolist(),
    }
    for key, value in expected.items():
        assert measured[key] == (pd.Timestamp(value).value if "time" in key and isinstance(value, str) else value)


DATE_FORMATS = (
    "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p",
    "%d-%b-%y %H:%M:%S", "%B %d, %Y %H:%M:%S", "%a %b %d %H:%M:%S %z %Y", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%d%H%M%S",
    "%A, %d %B %Y at %I:%M:%S%p UTC", "%Y-%m-%d %H:%M:%S,%f", "%H:%M:%S %d/%m/%Y", "%Y-%m-%dT%H:%M:%S%z",
)  # fmt: skip
IDS = ("007", "7", "NA", "Zoë", "a b", "x,y", "p;q", 'the "best"', "#1", "% off", "東京", "1e5", "two\nlines", "-")


@pytest.mark.parametrize("seed", range(100))
def test_a_random_log_in_a_random_dialect_reads_back(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(text_files, "_BLOCK", draw.choice([200, 2**20]))
    separator, spelling = draw.choice(",;\t| "), draw.choice(DATE_FORMATS)
    mark, zone = draw.choice(".,"), timezone(timedelta(minutes=draw.choice([0, 330, -480]) * ("%z" in spelling)))
    names = [name for name in IDS if separator != " " or not set(name) & set('"\n')]
    start = datetime(2023, 11, 20, tzinfo=UTC)
    log = [
        (draw.choice(names), draw.choice(names), start + timedelta(seconds=second), round(draw.uniform(-5, 3000), 2))
        for second in draw.sample(range(10**7), 60)
    ]
    columns = draw.sample(range(5), 5)
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=separator,
        quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=draw.choice(["\n", "\r\n"]),
    )
    header = [draw.choice([str.upper, str.lower])(name) for name in ("user_id", "item", "timestamp", "price", "note")]
    text.write(draw.choice(["", "\ufeff", "Sales export\n\n", "# made by a script\n"]))
    writer.writerow([header[k] for k in columns])
    for user, item, time, price in log:
        cells = [user, item, time.astimezone(zone).strftime(spelling), f"{price:.2f}".replace(".", mark), "ok"]
        writer.writerow([cells[k] for k in columns])
        text.write(draw.choices(["", "\n", "# a remark\n"], [20, 1, 1])[0])

    remarks = []
    found = imported(text.getvalue(), remarks=remarks, features="price", null_ids=False)
    log.sort(key=lambda row: row[2])
    assert as_rows(found) == [(user, item, time.timestamp() * 1e9) for user, item, time, _ in log]
    (feature,) = found.description["features"]
    prices = found.edge_features[:, 0] * feature["deviation"] + feature["mean"]
    np.testing.assert_allclose(prices, [row[3] for row in log], atol=1e-3)
    lines = text.getvalue().count("\n")
    assert remarks[0] == f"Read {lines} lines of events.csv: 60 events, 0 bad, {lines - 60} passed over."


def test_feather_workbooks_and_json():
    CLEAN.to_feather("events.feather")
    with pd.ExcelWriter("events.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="notes", header=False, index=False)
        CLEAN.to_excel(book, sheet_name="orders", index=False, startrow=2)
    CLEAN.to_json("events.json", orient="records", date_format="iso")
    CLEAN.to_json("events.jsonl.gz", orient="records", date_format="iso", lines=True)
    for name in ("events.feather", "events.xlsx", "events.json", "events.jsonl.gz"):
        assert_clean(imported(Path(name), features="price"))
    with pd.ExcelWriter("two.xlsx") as book:
        CLEAN[:2].to_excel(book, sheet_name="old")
        CLEAN.to_excel(book, sheet_name="new")
    with pytest.raises(DiffDyGError, match=r"Say with --sheet .* 'old', 'new'"):
        imported(Path("two.xlsx"))
    assert_clean(imported(Path("two.xlsx"), sheet="new", features="price"))


def test_several_files_a_folder_or_a_glob():
    Path("it's [here]").mkdir()
    Path("it's [here]/a.csv").write_text("\n".join([HEADER, *ROWS[:2]]))
    CLEAN[2:4][["price", "when", "item", "user"]].to_csv("it's [here]/b.csv", sep=";", index=False)
    Path("it's [here]/c.csv").write_text(ROWS[4])
    Path("it's [here]/_SUCCESS").write_text("done")
    files = sorted(Path("it's [here]").glob("*.csv"))
    for rows in (files, [*files, files[0]], Path("it's [here]"), Path("it*/*.csv")):
        assert_clean(imported(rows, features="price"))
    files[2].write_text("\n" + ROWS[4].replace("2024", "soon"))
    with pytest.raises(DiffDyGError, match=r"c\.csv, line 2: the time is not a date"):
        imported(files)
    files[2].write_text("user,item,price\na,b,1")
    with pytest.raises(DiffDyGError, match=r"c\.csv lacks .* column 'when'"):
        imported(files)
    CLEAN.to_parquet("parts", partition_cols=["item"])
    assert_clean(imported(Path("parts"), features="price"))


def test_columns_of_unusual_types():
    users = [uuid.UUID(int=k) for k in (1, 2, 1)]
    columns = {"user": pa.array([user.bytes for user in users]), "item": pa.array([b"mug", b"pen", b"mug"])}
    columns["time"] = pa.array(["1700-01-01", "2000-01-01", "2200-01-01"], pa.string_view())
    columns["vector"] = pa.array([[1.0, 5], [3, 5], None])
    parquet.write_table(pa.table(columns), "typed.parquet")
    found = imported(Path("typed.parquet"), features="vector")
    assert found.ids.names == [users[0].hex, users[1].hex, "mug", "pen"]
    assert found.events.time[-1] == (datetime(2200, 1, 1) - datetime(1700, 1, 1)).total_seconds()
    assert found.edge_features.tolist() == [[-1, 0], [1, 0], [0, 0]]
    frame = pd.DataFrame({"user": users, "item": "x", "time": [1, 2, 3], "band": pd.cut([1, 9, 1], [0, 5, 10])})
    found = imported(frame, features="band")
    assert found.ids.names == [str(users[0]), str(users[1]), "x"]
    assert found.edge_features.tolist() == [[1, 0], [0, 1], [1, 0]]


def test_every_line_is_counted_and_bad_ones_are_named():
    lines = ["title", HEADER, ROWS[0], "a,b", "", f"{ROWS[1]},1,2,3,4,5,6", '"x" y,b,2024-01-01,1', *ROWS[1:], "# end"]
    with pytest.raises(DiffDyGError, match=r"(?s)3 bad rows.*line 4: .*fields.*line 6: .*fields.*line 7: a quote"):
        imported("\n".join(lines))
    remarks = []
    assert_clean(imported("\n".join(lines), remarks=remarks, features="price", skip_bad_rows=True))
    assert remarks[0] == "Read 12 lines of events.csv: 5 events, 3 bad, 4 passed over."
    with pytest.raises(DiffDyGError, match="line 3: it is not JSON"):
        imported('{"u": 1, "i": 2, "t": 3}\n\n{"u": 1, \n{"u": 1, "i": 2, "t": 4}', "events.jsonl")


def test_two_stray_quotes_do_not_swallow_the_rows_between():
    text = 'u,i,t,note\na,b,1,"Night\na,c,2,\na,d,3,12"\na,e,4,'
    for damaged in (text, text.replace('12"', "12")):
        with pytest.raises(DiffDyGError, match="line 2: a quote is never closed"):
            imported(damaged, skip_bad_rows=True)
    for found in (imported(text, quotes=False), imported(text.replace(",", "\t"))):
        assert found.ids.names == list("abcde")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('u,i,t\na,"Odd Bob" Example,1\na,b,2', '"Odd Bob" Example'),
        ('u,i,t\na,"one\n\n# two\nu,i,t\nend",1\na,b,2', "one\n\n# two\nu,i,t\nend"),
        ('u::i::t\na::"x::y"::1\na::b:c::2', "x::y"),
        ('u,i,t\na,   "x, y" ,1\na,b,2', "x, y"),
    ],
)
def test_quotes_inside_an_id(text, name):
    assert as_rows(imported(text))[0] == ("a", name, 1)


@pytest.mark.parametrize(
    "text", ['"u";"i";"t"\n"a";"say \\"hi\\"";"1"\n"a";"b";"2"', 'u;i;t\na;"say \\"hi\\"";1\na;b;2']
)
def test_a_backslash_before_a_quote_is_asked_about(text):
    with pytest.raises(DiffDyGError, match=r"line 2: .*--escape"):
        imported(text)
    assert as_rows(imported(text, escape="\\"))[0] == ("a", 'say "hi"', 1)


def test_a_value_whose_lines_look_like_rows_is_asked_about():
    text = 'u,i,t,note\na,b,1,"Good\n\nred, green, blue, white"\na,c,2,"Fine\n"\n'
    with pytest.raises(DiffDyGError, match=r"line 2: .*--quotes true"):
        imported(text)
    assert len(imported(text, quotes=True).events) == 2
    with pytest.raises(DiffDyGError, match="line 3: a quote is never closed"):
        imported('u,i,t,note\na,b,1,ok\na,c,2,"cut off', quotes=True)


def test_slurms_zero_for_all_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert_clean(imported(CSV, features="price"))


def test_layout_flags():
    assert_clean(imported(CSV.replace(",", "<sep>"), separator="<sep>", features="price"))
    assert as_rows(imported("0,1,2\na,b,5\n")) == [("a", "b", 5)]
    with pytest.raises(DiffDyGError, match="--header true or --header false"):
        imported("0,1,2\n3,4,5\n")
    assert [len(imported("0,1,2\n3,4,5\n", header=header).events) for header in (True, False)] == [1, 2]
    disabled = "u,i,t\na,b,1\n# a,c,2\n"
    with pytest.raises(DiffDyGError, match="could be a comment or an event"):
        imported(disabled)
    assert [len(imported(disabled, comment=mark).events) for mark in ("#", "none")] == [1, 2]
    with pytest.raises(DiffDyGError, match=r"line 3: .*3 fields"):
        imported("u,i,t\na,b,1\n#a,c\n", comment="none")
    spaced = imported("user item date time\na b 2024-01-02 10:30\n", time=["date", "time"])
    assert as_rows(spaced) == [("a", "b", pd.Timestamp("2024-01-02 10:30").value)]


def test_the_manual_shows_what_the_commands_print(capsys):
    page = (ROOT / "docs" / "importing.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    examples = re.findall(r"```sh\npython preprocess_data.py ([^\n]*)\n```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 2
    for flags, shown in examples:
        run("preprocess_data", *shlex.split(flags))
        assert "".join(capsys.readouterr()) == shown
