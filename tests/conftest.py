import os

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from pictures import write_domain

from crma import cli
from crma.config.registry import CANDIDATES
from crma.data.batches import Batch
from crma.reporting import maps

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have a core each
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def quick_maps():
    """t-SNE would be most of a small run's time. A test that needs it asks for `real_maps`."""
    real = maps.tsne_positions
    maps.tsne_positions = lambda vectors: [[0.5, at / len(vectors)] for at in range(len(vectors))]
    return real


@pytest.fixture
def real_maps(quick_maps, monkeypatch):
    monkeypatch.setattr(maps, "tsne_positions", quick_maps)


@pytest.fixture
def few_candidates(monkeypatch):
    """For tests that are not about what `auto` chooses. The others would double a run's time."""
    kept = ("linear", "kernel", "names", "centred", "crma")
    monkeypatch.setattr(CANDIDATES, "entries", {name: CANDIDATES.entries[name] for name in kept})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def apart(tmp_path_factory):
    """No test reaches the network or the user's caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRMA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
        yield


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def batch():
    """Makes a batch of noise, 16 pixels wide."""

    def make(sources=2, classes=3, size=4, labels=None, device="cpu"):
        images = (255 * torch.rand((sources + 1) * size, 3, 16, 16)).to(device)
        labels = torch.randint(classes, (sources, size)) if labels is None else labels
        return Batch(images[:-size], labels.to(device), images[-size:])

    return make


@pytest.fixture
def labs(here):
    """The working folder, with the labelled domains lab_a, lab_b and lab_c in it."""
    rng = np.random.default_rng(0)
    for name, paper in (("lab_a", 20), ("lab_b", 60), ("lab_c", 100)):
        write_domain(here / name, paper, rng)
    return here


@pytest.fixture
def run_cli():
    """Runs a command line in this process. A traceback fails the test."""

    def run(line, *more, status=0):
        result = CliRunner().invoke(cli.main, [*line.split(), *more], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
