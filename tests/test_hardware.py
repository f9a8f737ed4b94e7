"""Choosing a device, sizing calls for it, and going on where it lacks something. GPUs here are mocks."""

import gc
import itertools
import weakref
from types import SimpleNamespace

import pytest
import torch
from helpers import make_dataset, make_graph, random_events, save_dataset, small_model

import diffdyg
from evaluate_models_utils.scoring import Scorer
from models.layers import basic
from training import step
from training.settings import Training
from utils import progress
from utils.device import cuda_graphs, heap, runtime
from utils.device.runtime import Runtime

EVENTS = random_events(count=1500, nodes=20, moments=300)


@pytest.fixture(autouse=True)
def _said_anew():
    runtime._say_once.cache_clear()


def test_a_card_that_torch_cannot_see_gets_one_message_with_the_remedy(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(runtime.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [Runtime.choose(gpu).on_gpu for gpu in (0, 0, -1)] == [False] * 3
    assert capsys.readouterr().err.count("Install the build of torch for your card") == 1
    with pytest.raises(diffdyg.DiffDyGError, match="finds no GPU"):
        Runtime.choose(1)


def test_a_card_that_torch_has_no_kernels_for_is_named(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for …")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert not Runtime.choose(0).on_gpu
    assert "(CUDA error: no kernel image is available for execution on the device). Install" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "isa", "expected"), [("AMD EPYC", "AVX512", True), ("AMD EPYC", "AVX2", False), ("Xeon", "AVX512", False)]
)
def test_convolutions_stand_in_for_products_only_where_they_won(name, isa, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: isa)
    assert runtime.convolution_is_faster.__wrapped__() == expected


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs torch built with oneDNN")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_product_reaches_onednn_on_any_number_of_threads(threads, monkeypatch):
    monkeypatch.setattr(basic, "convolution_is_faster", lambda: True)
    generator, before = torch.Generator().manual_seed(0), torch.get_num_threads()
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in [(4, 256, 256), (256, 256), (256,)])
    torch.set_num_threads(threads)
    try:
        with torch.autograd.profiler.profile() as profile:
            found = basic.linear(x, weight, bias)
    finally:
        torch.set_num_threads(before)
    assert "aten::mkldnn_convolution" in {event.name for event in profile.function_events}
    torch.testing.assert_close(found.double(), x.double() @ weight.double().T + bias, atol=1e-3, rtol=0)


def test_calls_are_cut_to_the_gpus_free_memory_and_give_the_same_scores():
    model, sizes = small_model("DiffDyG"), []
    model.register_forward_pre_hook(lambda _, query: sizes.append(query[2].numel()))

    class Small(Runtime):
        on_gpu = True

    floats = model.fixed_floats_per_pair or model.floats_per_pair
    small = Small(free_bytes=4 * 50 * floats * runtime.SCORING_BYTES)
    scores = Scorer(model, make_graph(EVENTS), small).pairs(EVENTS.src, EVENTS.dst, EVENTS.time)
    assert 40 < max(sizes) <= 50
    torch.testing.assert_close(
        scores,
        Scorer(model, make_graph(EVENTS), Runtime()).pairs(EVENTS.src, EVENTS.dst, EVENTS.time),
        atol=1e-5,
        rtol=0,
    )


def test_a_step_that_cannot_be_compiled_goes_on_eagerly(monkeypatch, capsys):
    def fails_in_its_backward_pass(function, dynamic):
        def no_compiler(gradient):
            raise RuntimeError("Failed to find C compiler.\nPlease specify one.")

        def compiled(*arguments):
            function(*arguments).backward()  # some gradients are there already
            loss = function(*arguments)
            loss.register_hook(no_compiler)
            return loss

        return compiled

    save_dataset(make_dataset(EVENTS))
    flags = {"num_epochs": 1, "dropout": 0, "time_feat_dim": 4}
    plain = diffdyg.train("JODIE", "made", output_dir="plain", **flags).results[0]
    monkeypatch.setattr(torch, "compile", fails_in_its_backward_pass)
    assert diffdyg.train("JODIE", "made", compile="always", **flags).results[0]["negatives"] == plain["negatives"]
    assert capsys.readouterr().err.count("goes on without (RuntimeError: Failed to find C compiler.)") == 1


def test_a_finished_step_frees_its_graphs_without_the_garbage_collector(monkeypatch):
    class Graph:
        def __init__(self, inputs):
            graphs.append(weakref.ref(self))

        def run(self, function, inputs):
            return function(*inputs)

    graphs, batch = [], EVENTS[:200]
    monkeypatch.setattr(cuda_graphs, "_Graph", Graph)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports a module, whose traceback holds its callers
    gc.disable()
    try:
        scorer = Scorer(small_model("TGN"), make_graph(EVENTS), Runtime(), replay=cuda_graphs.Replayer())
        step.TrainingStep(scorer, Training())(batch.src, torch.stack([batch.dst, batch.src], 1), batch.time)
        scorer.observe(batch)
        del scorer
        assert [graph() for graph in graphs] == [None, None]
    finally:
        gc.enable()


def test_loading_a_model_leaves_the_allocator_alone(monkeypatch):
    save_dataset(make_dataset(EVENTS))
    folder, calls = diffdyg.train("EdgeBank", "made").folder, []
    monkeypatch.setattr(heap, "_glibc", lambda: SimpleNamespace(mallopt=lambda *settings: calls.append(settings)))
    diffdyg.load(folder).top_k("1")
    assert not calls


@pytest.mark.parametrize(("steps", "said"), [(900, "Epoch 1 will take about 30 min.\n"), (20, "")])
def test_long_work_says_early_how_long_it_will_take(steps, said, monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count(0, 2).__next__))
    list(itertools.islice(progress.progress(range(steps), "Epoch 1"), 10))
    assert capsys.readouterr().err == said
