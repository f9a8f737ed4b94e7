"""A predictor in service: events in any order, threads, interrupts, kills and other processes."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MODELS, ROOT, random_events, run, small_flags
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import diffdyg
from training.link_trainer import LinkTrainer

COLUMNS = ["from", "to", "time", "price"]


def rows_of(events):
    names = ([f"n{node}" for node in end.tolist()] for end in (events.src, events.dst))
    return pd.DataFrame(dict(zip(COLUMNS, [*names, events.time.long(), events.edge % 7], strict=True)))


ROWS = rows_of(random_events(count=590, nodes=25, moments=400))
LATER = rows_of(random_events(1, count=450, nodes=34, moments=100, start=400))
QUERY = ["n1", "n2", "n30", "stranger", "n3", "n31", "n1"], ["n2", "n29", "n1", "n1", "n3", "n2", "n4"]


def trained(name, rows=ROWS, dataset="log", **flags):
    if not Path("processed_data", dataset).exists():
        diffdyg.preprocess(rows, dataset, features=["price"], **flags)
    with mock.patch("training.link_prediction.top_ten", return_value={}):  # tested elsewhere, and slower than the rest
        return diffdyg.train(name, dataset, num_epochs=1, **small_flags(name))


def answers(predictor):
    times = [450, 200, 430, 600, 401, 420, 395]
    return np.r_[predictor.score(*QUERY), predictor.score(*QUERY, times), predictor.top_k("n1", 5)["score"]]


@contextlib.contextmanager
def interrupted_after(lines):
    """A Ctrl-C at a line of the project's serving code, the models' or the graph's."""
    left = [lines]

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(
            tuple(str(ROOT / top) for top in ("serving", "models", "utils/sam"))
        ):
            return None
        left[0] -= event == "line" and frame.f_code.co_name != "observe"  # it commits on its own last lines
        if left[0] == 0:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("name", ["TPNet", "JODIE", "EdgeBank", "HistoryRank"])
def test_any_history_of_calls_answers_as_a_fresh_predictor_does(name):
    origin, node = trained(name).folder, st.integers(1, 34).map("n{}".format)
    few = st.lists(st.tuples(node, node, st.integers(150, 520), st.integers(0, 6)), min_size=1, max_size=4)
    batches = few.map(lambda rows: pd.DataFrame(rows, columns=COLUMNS)) | st.integers(0, 2).map(lambda k: LATER[k::3])
    counter = iter(range(10**6))

    class Service(RuleBasedStateMachine):
        @initialize()
        def start(self):
            self.predictor, self.events, self.folder = diffdyg.load(origin), [], f"saved{next(counter)}"

        @rule(rows=batches)
        def observe(self, rows):
            assert self.predictor.observe(rows, batch_id=next(counter)).added == len(rows)
            self.events.append(rows)

        @rule(rows=batches, lines=st.integers(1, 300))
        def interrupt_observing(self, rows, lines):
            with interrupted_after(lines):
                self.observe(rows)

        @rule(lines=st.integers(1, 1500))
        def interrupt_scoring(self, lines):
            with interrupted_after(lines):
                answers(self.predictor)

        @rule()
        def save_and_load(self):
            self.predictor = diffdyg.load(self.predictor.save(self.folder))

        @invariant()
        def equals_a_fresh_one(self):
            fresh = diffdyg.load(origin)
            if self.events:
                fresh.observe(pd.concat(self.events).sort_values("time", kind="stable"))
            np.testing.assert_allclose(answers(self.predictor), answers(fresh), atol=1e-6)

    limits = {"max_examples": 5, "stateful_step_count": 7, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Service, settings=settings(derandomize=True, database=None, **limits))


@pytest.mark.parametrize("name", [name for name in MODELS if "+" not in name])
def test_an_event_counts_at_once_in_any_order_and_never_before_its_time(name):
    predictor = trained(name)
    in_order, new = diffdyg.load(predictor.folder), LATER[:230]
    pair, before = ("n20", "n21", 600), predictor.score(*QUERY, 400)
    unaware = predictor.score(*pair)
    predictor.observe([("n20", "n21", 500, 1)], source=0, destination=1, time=2, features=np.ones((1, 1)))
    assert predictor.score(*pair) != unaware
    for part in np.array_split(np.arange(230)[::-1], 3):
        predictor.observe(new[new.time.isin(new.time.iloc[part]) & ~new.time.isin(new.time.iloc[part.max() + 1 :])])
    in_order.observe(new)
    in_order.observe([("n20", "n21", 500, 1)], source=0, destination=1, time=2, features=np.ones((1, 1)))
    np.testing.assert_allclose(answers(predictor), answers(in_order), atol=1e-6)
    np.testing.assert_allclose(predictor.score(*QUERY, 400), before, atol=1e-6)


def test_state_holds_every_event_though_training_held_some_out():
    diffdyg.preprocess(ROWS, "log")
    bank = diffdyg.train("EdgeBank", "log", hold_out_nodes=True)
    assert bank.score(ROWS["from"], ROWS["to"]).min() == 1
    first = ~ROWS.duplicated(["from", "to"])
    assert bank.score(ROWS["from"][first], ROWS["to"][first], ROWS.time[first]).max() == 0


@pytest.mark.parametrize("name", ["JODIE", "HistoryRank", "Heuristic"])
def test_threads_get_the_answer_from_before_or_after_each_observe(name):
    alone, batches = trained(name), [LATER[k::6] for k in range(6)]
    shared, expected, done = diffdyg.load(alone.folder), [], threading.Event()

    def ask(predictor):
        return predictor.score(*QUERY, [600, 600, 450, 300, 600, 600, 430])

    for batch in [*batches, []]:
        expected.append(ask(alone))
        alone.observe(batch)

    def keep_asking():
        found = [ask(shared)]
        while not done.is_set():
            found.append(ask(shared))
        return found

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for batch in batches:
                shared.observe(batch)
        finally:
            done.set()
            sys.setswitchinterval(interval)
    for reader in readers:
        distances = np.abs(np.array(reader.result())[:, None] - expected).max(2)
        assert distances.min(1).max() < 1e-6


def test_observe_says_what_it_did_and_skips_what_it_has_had():
    predictor = trained("EdgeBank")
    Path("day.csv").write_text("from,to,time,price\nn1,new,401,2\n,n2,401,2\nn1,n2,30,2\n")
    with pytest.raises(diffdyg.DiffDyGError, match="line 3"):
        predictor.observe("day.csv")
    done = predictor.observe("day.csv", skip_bad_rows=True)
    assert (done.added, done.late, done.new_ids, done.skipped) == (2, 1, ("new",), 1)
    predictor = diffdyg.load(predictor.save("saved"))
    assert predictor.observe(Path("day.csv"), skip_bad_rows=True).repeated
    assert predictor.observe(ROWS).repeated
    assert [predictor.observe(LATER[:1], batch_id=name).added for name in ("a", "a", "b", None, None)] == [
        1,
        0,
        1,
        1,
        1,
    ]
    assert predictor.num_events == len(ROWS) + 6


@pytest.mark.parametrize("time", [401_000, -50_000])
def test_a_time_far_from_the_others_needs_insisting(time):
    predictor, rows = trained("EdgeBank"), LATER[:3].assign(time=[401, time, 402])
    with pytest.raises(diffdyg.DiffDyGError, match=f"at {time} is far from the known ones"):
        predictor.observe(rows)
    assert predictor.num_events == len(ROWS)
    assert predictor.observe(rows, allow_time_jump=True).added == 3


def test_unknown_and_swapped_ids_are_reported():
    predictor = trained("EdgeBank", ROWS.assign(to="item " + ROWS["to"]), bipartite=True)
    with pytest.warns(diffdyg.UnknownIdWarning, match="'item n1' is a destination: are the two swapped"):
        predictor.top_k("item n1")
    with pytest.warns(diffdyg.UnknownIdWarning, match="as a destination, and scored as new: 'lamp'$"):
        predictor.score("n1", "lamp")


@pytest.mark.parametrize("name", ["HistoryRank", "JODIE", "DiffDyGPlus"])
@pytest.mark.parametrize("undirected", [False, True])
def test_lists_are_the_best_scores_among_the_candidates(name, undirected):
    rows = rows_of(random_events(count=700, nodes=900, moments=40))
    predictor, everyone = trained(name, rows, undirected=undirected), sorted({*rows["from"], *rows["to"]})
    for candidates, k, exclude_seen in (
        (None, 5, True),
        (None, 250, False),
        (["n2", "new", "n400", "newer"], 3, False),
    ):
        lists = predictor.top_k(["n1", rows["from"].iloc[-1], "nobody"], k, None, exclude_seen, candidates)
        for source, own in lists.groupby("source"):
            seen = {*rows["to"][rows["from"] == source], *(rows["from"][rows["to"] == source] if undirected else ())}
            allowed = set(candidates or everyone) - (seen if exclude_seen else {source} - seen)
            scores = predictor.score(source, sorted(allowed))
            np.testing.assert_allclose(own["score"], np.sort(scores)[::-1][:k], atol=1e-6)
            np.testing.assert_allclose(own["score"], predictor.score(source, own["destination"]), atol=1e-6)
            assert set(own["destination"]) <= allowed
            assert own["destination"].is_unique
    reversed_scores = predictor.score(*QUERY[::-1])
    assert np.allclose(predictor.score(*QUERY)[[0, 6]], reversed_scores[[0, 6]], atol=1e-6) == undirected
    few = predictor.top_k("n1", 10, shortlist=4)
    np.testing.assert_allclose(few["score"], predictor.score("n1", few["destination"]), atol=1e-6)
    assert 0 < len(few) <= 4


def test_a_source_is_its_own_candidate_only_after_its_own_self_loop():
    rows = ROWS[ROWS["from"] != ROWS["to"]]
    predictor = trained("Heuristic", pd.concat([rows, pd.DataFrame([("n5", "n5", 300, 1)], columns=COLUMNS)]))
    for time, looped in ((300, []), (301, ["n5"])):
        lists = predictor.top_k(k=99, time=time)
        assert lists["source"][lists["source"] == lists["destination"]].tolist() == looped


def test_one_clash_of_ids_offers_no_sources_and_a_described_item_is_offered():
    rows = ROWS.assign(to="item " + ROWS["to"])
    rows.loc[5, "to"] = "n3"
    items = pd.DataFrame({"id": ["item n1", "item n2", "lamp"], "weight": [1, 2, 9]})
    predictor = trained("EdgeBank", rows, node_features=items, bipartite=False, undirected=False)
    assert set(predictor.top_k("n1", 999)["destination"]) == {*rows["to"], "lamp"}


def test_a_refit_trains_on_every_event_for_the_best_number_of_epochs_and_is_never_measured(monkeypatch, capsys):
    diffdyg.preprocess(ROWS, "log", features=["price"])
    predictor, epochs = diffdyg.train("JODIE", "log", num_epochs=3, time_feat_dim=4, hold_out_nodes=True), []
    train_epoch = LinkTrainer.train_epoch

    def watched(trainer, *arguments, **keywords):
        epochs.append(len(trainer.data.splits.train))
        predictor.observe(LATER[-1:])
        return train_epoch(trainer, *arguments, **keywords)

    monkeypatch.setattr(LinkTrainer, "train_epoch", watched)
    predictor.observe(LATER[:-1])
    weights, best = predictor.model.projection.weight.clone(), predictor.results[0]["best_epoch"]
    predictor.refit()
    assert epochs == [len(ROWS) + len(LATER) - 1] * best
    assert predictor.num_events == epochs[0] + best
    assert not torch.equal(predictor.model.projection.weight, weights)
    np.testing.assert_allclose(answers(diffdyg.load(predictor.save("saved"))), answers(predictor), atol=1e-6)
    assert run("evaluate_link_prediction", checkpoint="saved") == 1
    assert "was refitted on all its events" in capsys.readouterr().err


def test_an_explanation_names_the_users_own_events():
    predictor = trained("HistoryRank")
    predictor.observe(pd.DataFrame([("n9", "lamp", 401, 1), ("n9", "lamp", 402, 1)], columns=COLUMNS))
    events = {event for own in predictor.explain("n9", "lamp")["events"] for event in own}
    assert ("n9", "lamp", "402") in events
    assert not any("lamp" in event for own in predictor.explain("n9", "lamp", 401)["events"] for event in own)
    with pytest.raises(diffdyg.DiffDyGError, match="HistoryRank can"):
        trained("EdgeBank").explain("n9", "n1")


@pytest.mark.parametrize(("name", "epochs", "rate"), [("GraphMixer", 4, 0.003), ("DiffDyG", 8, 0.01)])
def test_a_node_classifier_predicts_in_the_users_ids(name, epochs, rate):
    rows = ROWS.assign(bad=ROWS["from"].isin(["n2", "n3"]), to="item " + ROWS["to"])
    diffdyg.preprocess(rows.assign(price=rows["bad"] * 5), "log", features=["price"], label="bad", bipartite=True)
    flags = {"model_name": name, "dataset_name": "log", "num_runs": 1, "num_epochs": epochs, "batch_size": 40}
    assert run("train_node_classification", **flags, **small_flags(name), learning_rate=rate) == 0
    assert (
        run("predict_links", "--all_sources", "--classify", dataset_name="log", output="bad.csv", export="saved") == 0
    )
    found = pd.read_csv("bad.csv")
    assert set(found["node"]) == set(rows["from"])
    assert set(found.nlargest(2, "score")["node"]) == {"n2", "n3"}
    assert diffdyg.load("saved").classify(found["node"])["score"].tolist() == pytest.approx(found["score"].tolist())


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("survived", [0, 1])
def test_a_kill_while_saving_leaves_the_old_model_or_the_new(call, survived):
    predictor = trained("EdgeBank")
    predictor.save("saved")
    predictor.observe(LATER)
    if not (child := os.fork()):
        real, calls = getattr(os, call), iter(range(99))
        setattr(os, call, lambda *arguments: real(*arguments) if next(calls) < survived else os._exit(9))
        with contextlib.suppress(BaseException):
            predictor.save("saved")
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    found = diffdyg.load("saved")
    assert found.num_events == len(ROWS) + survived * len(LATER)
    found.save("saved")
    assert not list(Path("saved").glob("*.partial"))


def test_a_save_never_drops_anothers_events_or_model():
    first = trained("EdgeBank")
    Path(first.save("saved"), ".DS_Store").touch()
    second = diffdyg.load("saved")
    first.observe(LATER[:5])
    first.save("saved")
    for predictor, message in ((second, "saved by another predictor"), (trained("Heuristic"), "would drop them")):
        with pytest.raises(diffdyg.DiffDyGError, match=message):
            predictor.save("saved", overwrite=True)
    retrained = trained("Heuristic")
    retrained.observe(LATER[:5])
    retrained.save("saved", overwrite=True)
    with pytest.raises(diffdyg.DiffDyGError, match="saved by another predictor"):
        first.save("saved")
    assert diffdyg.load("saved").model_name == "Heuristic"


def test_a_dataset_without_its_ids_is_refused():
    folder = trained("EdgeBank").folder
    os.remove("processed_data/log/node_ids.json")
    with pytest.raises(diffdyg.DiffDyGError, match="the ids are unknown"):
        diffdyg.load(folder)
