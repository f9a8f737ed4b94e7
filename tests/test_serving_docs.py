"""The daily job and the HTTP server of docs/serving.md, and the commands of docs/ranking.md, run as written."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, run
from test_docs_and_package import blocks, commands

import diffdyg


@pytest.fixture
def shop_live():
    exec(blocks("your_own_data.md", "python")[0], {})
    for script, words in [*commands("your_own_data.md")[:2], commands("serving.md")[0]]:
        assert run(script, *words) == 0


def test_the_daily_job_can_run_twice(shop_live, capsys):
    Path("today.csv").write_text("user,item,when,price\ncarol,item3,2024-03-24 10:30,8\nbob,item2,2024-03-23 22:15,7\n")
    script, words = commands("serving.md")[1]
    for said in ("Added 2 events", "observed before"):
        assert run(script, *words) == 0
        assert said in capsys.readouterr().err
        saved = diffdyg.load("shop_live")
        assert saved.num_events == 2002
        assert pd.read_parquet("lists.parquet")["destination"].tolist() == saved.top_k()["destination"].tolist()


def test_the_server_answers_concurrent_clients_and_saves_what_it_observed(shop_live):
    (source,) = blocks("serving.md", "python")
    Path("server.py").write_text(source)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port, command = listening.getsockname()[1], [sys.executable, "-m", "uvicorn", "server:app"]
        options = {"pass_fds": [listening.fileno()], "env": os.environ | {"PYTHONPATH": str(ROOT)}}
        server = subprocess.Popen([*command, "--fd", str(listening.fileno())], **options)

    def call(path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers), None, 120
        ) as reply:
            return json.load(reply)

    def client(number):
        event = {"user": f"new{number}", "item": f"item{number}", "when": f"2024-03-26 09:{number:02}"}
        added = [call(f"/observe?batch_id={number}", [event])["added"] for _ in range(2)]
        return added, len(call("/top_k?user=alice&k=4"))

    try:
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(client, range(12))) == [([1, 0], 4)] * 12
        served = call("/top_k?user=new3")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            call("/observe", [{"user": "alice", "item": "item1", "when": "2204-03-26"}])
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(60)
    saved = diffdyg.load("shop_live")
    assert saved.num_events == 2012
    assert [row["score"] for row in served] == pytest.approx(saved.top_k("new3")["score"].tolist(), abs=1e-6)


def test_the_ranking_page(capsys):
    for script, words in commands("ranking.md"):
        assert run(script, *words, **({"max_train_queries": 500} if "HistoryRank" in words else {})) == 0
    assert "Recall@10" in capsys.readouterr().out
