"""Each kind of leak, planted in a small model, is caught and named."""

import pytest
import torch
from helpers import make_dataset, random_events, run, small_model

import diffdyg
from evaluate_models_utils.audit import Audit
from models.base import DataShape, LinkPredictor, Stateful

DATASET = make_dataset(random_events(count=2500, nodes=60, moments=600), 60)


class Honest(LinkPredictor):
    def forward(self, past, src, candidates, time):
        honest = past.shared_history(src[:, None], candidates, time[:, None]).size.float()
        return honest + self.leak(past, src, candidates, time)

    def leak(self, past, src, candidates, time):
        return 0


class PadsToTheLongest(Honest):
    def leak(self, past, src, candidates, time):
        return 1e-3 * past.history(src, time).size.max()


class ReadsEarlierRows(Honest):
    def leak(self, past, src, candidates, time):
        return 0.01 * torch.arange(len(src))[:, None]


class KnowsThePositive(Honest):
    def leak(self, past, src, candidates, time):
        return torch.arange(candidates.shape[1]) == 0


class SeesItsOwnTime(Honest):
    def leak(self, past, src, candidates, time):
        return past.history(src, time + 0.5).size[:, None]


class SeesLaterEvents(Honest):
    def leak(self, past, src, candidates, time):
        return (past.history(src, time + 1e9).size - past.history(src, time + 0.5).size)[:, None]


class NormalisesWithLaterFeatures(Honest):
    def leak(self, past, src, candidates, time):
        return past.edge_features[past.events.edge[past.events.time > time.min()][:1]].sum() * (src > 0)[:, None]


class ForgetsToReset(Stateful):
    def __init__(self, config, data):
        super().__init__(config, data)
        self.seen = torch.zeros(2 * data.num_nodes)

    def observe(self, past, events):
        self.seen.index_add_(0, events.dst, torch.ones(len(events)))

    def score_pairs(self, past, src, dst, time):
        return self.seen[dst]


class DrawsFromAStream(Honest):
    def leak(self, past, src, candidates, time):
        return torch.rand(candidates.shape)


@pytest.mark.parametrize(
    ("model", "checks"),
    [
        (Honest, []),
        (PadsToTheLongest, ["batch"]),
        (ReadsEarlierRows, ["batch"]),
        (KnowsThePositive, ["role"]),
        (SeesItsOwnTime, ["same_time"]),
        (SeesLaterEvents, ["later"]),
        (ForgetsToReset, ["epoch"]),
        (DrawsFromAStream, ["repeat"]),
    ],
)
def test_a_planted_leak_fails_its_own_check_and_no_other(model, checks):
    assert [finding.check for finding in Audit(model(None, DataShape(60, 60, 2500))).run(DATASET)] == checks


def test_a_leak_through_later_features_is_caught():
    findings = Audit(NormalisesWithLaterFeatures(None, DataShape(60, 60, 2500))).run(DATASET)
    assert "later" in [finding.check for finding in findings]


def test_the_published_protocol_fails_for_a_model_with_state():
    findings = Audit(small_model("TGN", nodes=60), same_time_visible=True).run(DATASET)
    assert [finding.check for finding in findings] == ["same_time"]


def test_the_command_names_the_query_and_the_cause(tmp_path, capsys):
    (tmp_path / "leaky.py").write_text(
        "from dataclasses import dataclass\nimport diffdyg\n"
        "@diffdyg.register('Leaky', dataclass(type('Config', (), {})))\n"
        "class Leaky(diffdyg.LinkPredictor):\n"
        "    trainable = False\n"
        "    def score_pairs(self, past, src, dst, time):\n"
        "        return past.pair_history(src, dst, time + 0.5).size.float()\n"
    )
    assert run("audit_model", model_file="leaky.py", dataset_name="synthetic") == 1
    assert "LEAK  events at its own time: the query (source " in capsys.readouterr().out
    assert run("audit_model", model_name="EdgeBank", dataset_name="synthetic") == 0
    assert capsys.readouterr().out.endswith("Passed.\n")


@pytest.mark.parametrize(("layer", "checks"), [(torch.nn.Embedding, ["unknown"]), (diffdyg.NodeEmbedding, [])])
def test_the_audit_asks_about_an_unknown_id(layer, checks):
    class Embeds(Honest):
        def leak(self, past, src, candidates, time):
            return self.table(candidates)[..., 0]

    data = DataShape(60, 60, 2500)
    model = Embeds(None, data)
    model.table = layer(61, 1) if layer is torch.nn.Embedding else layer(60, 1)
    assert [finding.check for finding in Audit(model).run(DATASET)] == checks
