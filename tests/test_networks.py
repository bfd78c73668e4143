import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import crma
from crma import losses, nn
from crma.nn.heads import Heads
from crma.training import devices


@given(st.sampled_from(list(nn.BUILT_IN)), st.integers(16, 100))
def test_built_in_networks_take_any_size(encoder, size):
    with torch.device("meta"):
        extractor = nn.BUILT_IN[encoder](size)
        assert extractor.module(torch.zeros(2, 3, size, size)).shape[1] == extractor.head_widths[0]


def test_lenet_has_the_papers_layers():
    with torch.device("meta"):
        network = nn.Network(
            nn.BUILT_IN["lenet"](32), torch.ones(4, 10, dtype=torch.bool, device="cpu")
        )
    shapes = [
        tuple(w.shape) for name, w in network.named_parameters() if "weight" in name and w.ndim > 1
    ]
    convolutions = [(64, 3, 5, 5), (64, 64, 5, 5), (128, 64, 5, 5)]
    assert shapes == [*convolutions, (8, 8192, 3072), (8, 3072, 2048), (8, 2048, 10)]


def fixed_head_outputs(probabilities, known):
    """Heads with a fixed answer: `probabilities` has a row for each head."""
    heads = Heads([1], torch.tensor(known))
    with torch.no_grad():
        heads.layers[0].bias.copy_(torch.tensor(probabilities).log()[:, None])
    return heads(torch.zeros(1, 1)).exp()


def test_sources_that_lack_a_class_do_not_outvote_the_one_that_has_it():
    probabilities = [[0.05, 0.05, 0.9]] * 2 + [[0.75, 0.25, 1e-6]] * 6
    p = fixed_head_outputs(probabilities, [[True] * 3] + [[True, True, False]] * 3)
    assert p[0, 0, 0].tolist() == pytest.approx([0.05, 0.05, 0.9])
    assert p[3, 1, 0].tolist() == pytest.approx([0.075, 0.025, 0.9])


def test_a_source_of_one_class_gains_no_agreement_by_it():
    p = fixed_head_outputs(
        [[0.9, 0.1], [0.6, 0.4], [0.5, 0.5], [0.5, 0.5]], [[True, True], [True, False]]
    )
    assert losses.pair_discrepancy(p).flatten().tolist() == pytest.approx([0.3, 0.3])


def test_a_failed_allocation_gets_a_message():
    with pytest.raises(crma.CrmaError, match="does not fit"), devices.explain_out_of_memory():
        torch.empty(1 << 60, dtype=torch.uint8)
