"""Queries and new events are read as the import was."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from test_import_decisions import CONTACTS, DAYS, SECONDS, UNIX, _without_plots, dataset, log  # noqa: F401

from preprocessing.ids import NodeIds
from preprocessing.later_rows import LaterRows
from preprocessing.settings import Reading
from utils.errors import DiffDyGError
from utils.settings import build

AS_IMPORTED = Reading()
PRICES = [f"{1000 + k / 2:,g}".translate(str.maketrans(",.", ".,")) for k in range(300)]  # 1.000, 1.000,5, 1.001, …
GERMAN = "Tag;Uhr;Kunde;Ware;Preis;Art\n" + "".join(
    f"{time:%d.%m.%Y;%H:%M:%S};{17850 + k % 9}.0;@w{k % 7};{PRICES[k]};{'EU' if k % 2 else 'NA'}\n"
    for k, time in enumerate(DAYS)
)


def write(text):
    Path("later.csv").write_text(text)
    return "later.csv"


@pytest.fixture
def shop():
    flags = {"source": "Kunde", "destination": "Ware", "time": ["Tag", "Uhr"], "features": ["Preis", "Art"]}
    return dataset(write(GERMAN), **flags)


def test_each_imported_row_alone_reads_as_it_did(shop):
    later, ids = LaterRows(shop), NodeIds.read(shop.folder)
    header, *lines = GERMAN.splitlines()
    for k in (0, 1, 150, 299):
        for text in (f"{header}\n{lines[k]}", lines[k]):
            found = later.events(write(text), None, AS_IMPORTED)
            nodes = ids.find(found.sources[0], False), ids.find(found.destinations[0], True)
            assert nodes == (shop.events.src[k], shop.events.dst[k])
            assert found.time[0] == shop.events.time[k]
            assert found.features[0].tolist() == shop.edge_features[k + 1].tolist()
    found = later.events([(17850.0, "@w0", "01.02.2021", "00:00:00", "1.200", "EU")], None, AS_IMPORTED)
    price = shop.description["features"][0]
    assert found.features[0, 0] * price["deviation"] + price["mean"] == pytest.approx(1200)
    assert (ids.find(found.sources[0], False), later.clock.show(found.time[0])) == (1, "2021-02-01T00:00:00Z")


def test_bad_rows_refuse_the_batch_or_are_skipped(shop):
    rows = write("Kunde;Ware;time;Preis;Art\na;b;2021-01-01;4.5;EU\nc;d;2021-01-02;4,5;EU\n;d;2021-01-03;1;EU")
    with pytest.raises(DiffDyGError, match=r"(?s)line 2: the decimal mark is not ','.*line 4.*Nothing was added"):
        LaterRows(shop).events(rows, None, AS_IMPORTED)
    found = LaterRows(shop).events(rows, None, AS_IMPORTED, skip_bad_rows=True)
    assert (found.sources, len(found.time), len(found.features), found.skipped) == (["c"], 1, 1, 2)


def test_a_column_that_may_be_the_time_is_never_ignored(shop):
    later = LaterRows(shop)
    expected = later.times("2020-09-20").tolist()
    assert later.queries(write("Kunde,Ware,query_time\na,b,2020-09-20"), AS_IMPORTED).time.tolist() == expected
    assert later.queries(write("Kunde,Ware,Preis,note\na,b,3,hello"), AS_IMPORTED).time is None
    for text in ("Kunde,Ware,Stichtag\na,b,2020-09-20", "Kunde,Ware,time,asked_at\na,b,2020-09-01,2020-09-20"):
        with pytest.raises(DiffDyGError, match="may hold the time of each query"):
            later.queries(write(text), AS_IMPORTED)
        reading = build(Reading, {"time": text.split("\n")[0].split(",")[-1]})
        assert later.queries(write(text), reading).time.tolist() == expected
    with pytest.raises(DiffDyGError, match=r"'step' .* may hold the time"):
        LaterRows(dataset(log(time=SECONDS), "plain")).queries(write("src,dst,step\n1,2,500"), AS_IMPORTED)


def test_a_first_id_that_looks_like_a_comment_is_a_query(shop):
    assert LaterRows(shop).queries(write("# to ask\n#tea,pen\na,b"), AS_IMPORTED).sources == ["#tea", "a"]


def test_a_typed_escape_is_kept_for_later_files():
    text = "user,item,time\n" + "".join(f'a,"a \\"b\\"",{time}\n' for time in range(9))
    assert LaterRows(dataset(write(text), escape="\\")).queries(write(text), AS_IMPORTED).destinations[0] == 'a "b"'


def test_our_own_output_reads_back(shop):
    rows = write("source,destination,time,score\n'=1+1,'@w0,2020-09-20T00:00:00Z,0.5\n'tis,-5,2020-09-20T00:00:00Z,0.1")
    found = LaterRows(shop).queries(rows, AS_IMPORTED)
    assert (found.sources, found.destinations) == (["=1+1", "'tis"], ["@w0", "-5"])


@pytest.mark.parametrize(
    "times", [DAYS, DAYS + pd.to_timedelta(SECONDS, "us"), UNIX, UNIX * 10**9, UNIX + SECONDS / 1000, SECONDS / 7]
)
def test_shown_times_read_back_exactly(times):
    found = dataset(log(time=times))
    later, expected = LaterRows(found), found.events.time.tolist()
    shown = [later.clock.show(time) for time in expected]
    assert later.times(shown).tolist() == expected
    if later.clock.dates:
        assert [pd.Timestamp(text.rstrip("Z")) for text in shown] == list(times)
    else:
        assert [float(text) for text in shown] == pytest.approx(times, rel=1e-15, abs=0)


def test_python_values(shop):
    later = LaterRows(shop)
    for ids in ({1: 0, 2: 0}.keys(), iter("12"), pd.Series([1.0, 2.0]), torch.tensor([1, 2]), range(1, 3), [1, " 2"]):
        assert later.ids(ids, "source") == ["1", "2"]
    for one in ("12", 12, np.int64(12), np.array(12), torch.tensor(12), b"12"):
        assert later.ids(one, "source") == ["12"]
    with pytest.raises(DiffDyGError, match="item 2: the source is empty"):
        later.ids(["a", None], "source")
    unix = LaterRows(dataset(log(), "unix"))
    days = [np.datetime64("2024-03-01"), date(2024, 3, 1), datetime(2024, 3, 1), pd.Timestamp("2024-03-01T01:00+01")]
    for rows in (later, unix):
        assert {*rows.times(days), *(rows.times(day)[0] for day in days)} == {rows.times("2024-03-01")[0]}
    assert unix.clock.show(unix.times(days[0])[0]) == "1709251200"
    with pytest.raises(DiffDyGError, match="1709251200000 is not a date or a number of s"):
        unix.times(1709251200000)


def test_threads_read_alike(shop):
    later, days = LaterRows(shop), [f"{day:02}.01.2021" for day in range(1, 29)]
    with ThreadPoolExecutor(4) as threads:
        found = [time[0] for time in threads.map(later.times, days)]
    assert found == later.times([f"2021-01-{day:02}" for day in range(1, 29)]).tolist()


def test_undirected_events_are_turned_as_at_import():
    found = dataset(CONTACTS, undirected=True)
    names = NodeIds.read(found.folder).names
    new = LaterRows(found).events(log(), None, AS_IMPORTED)
    assert new.sources == [names[node - 1] for node in found.events.src]
    assert new.destinations == [names[node - 1] for node in found.events.dst]
