import os

import pytest
import torch

# No test may reach a real download site or a developer's own data. Port 9 on this machine refuses connections.
os.environ["DIFFDYG_MIRROR"] = "http://127.0.0.1:9"
os.environ["NO_PROXY"] = "127.0.0.1"
os.environ.pop("DIFFDYG_DATA", None)
# The models here are tiny, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _without_other_tests_models(monkeypatch):
    from models import registry

    monkeypatch.setattr(registry, "_models", registry.all_models())
