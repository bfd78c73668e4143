"""Each equation against values worked out on paper, for two sources, two classes and one sample.

source 1: a = (0.9, 0.1)   b = (0.7, 0.3)   mean (0.8, 0.2)   d = 0.2
source 2: a = (0.2, 0.8)   b = (0.6, 0.4)   mean (0.4, 0.6)   d = 0.4
"""

from math import log

import pytest
import torch
from pictures import compact
from pytest import approx  # noqa: PT013

from crma import losses
from crma.config.method_options import CrmaOptions
from crma.methods.crma import Crma

P = torch.tensor([[[[0.9, 0.1]], [[0.7, 0.3]]], [[[0.2, 0.8]], [[0.6, 0.4]]]], dtype=torch.float64)
RUNNING_MEAN = torch.tensor([0.5, 1.0], dtype=torch.float64)
WEIGHTS = torch.tensor([[4.0], [2.0]], dtype=torch.float64)


def crma(**options):
    network = compact([[True] * 2] * 2)
    return Crma(network, CrmaOptions(**options)).double()


def divergence_from(first, second):
    return sum(p * log(p / first) + (1 - p) * log((1 - p) / second) for p in (0.9, 0.7, 0.2, 0.6))


def test_eq_1_sums_both_heads_of_every_source():
    labels = torch.tensor([[0], [1]])
    assert losses.source_loss(P.log(), labels).item() == approx(-log(0.9 * 0.7 * 0.8 * 0.4))


def test_eq_3_sums_over_sources():
    assert losses.intra_loss(P).item() == approx(0.2 + 0.4)


def test_eq_4_divides_by_the_number_of_classes():
    p, q = torch.tensor([0.5, 0.5, 0.0, 0.0]), torch.tensor([0.0, 0.3, 0.3, 0.4])
    assert losses.discrepancy(p, q).item() == approx((0.5 + 0.2 + 0.3 + 0.4) / 4)


def test_eq_5_and_6_count_each_two_sources_once():
    assert losses.inter_loss(P).item() == approx(0.4)
    third = torch.tensor([[[[0.0, 1.0]], [[0.2, 0.8]]]])  # mean (0.1, 0.9)
    assert losses.inter_loss(torch.cat([P, third])).item() == approx(0.4 + 0.7 + 0.3)
    assert losses.inter_loss(P[:1]).item() == 0


def test_eq_2_and_7_combine_the_losses(monkeypatch, batch):
    method = crma(alpha=0.25, warmup=0, ast=False).float()
    monkeypatch.setattr(method.network.heads, "own", lambda features: P.log())
    monkeypatch.setattr(method.network.heads, "forward", lambda features: P.log())
    data = batch(sources=2, labels=torch.tensor([[0], [1]]))
    _, disagree, align = (update.loss.item() for update in method.updates(data, 0))
    assert disagree == approx(-log(0.9 * 0.7 * 0.8 * 0.4) - 0.6)
    assert align == approx(0.6 + 0.25 * 0.4)


def test_eq_8_is_the_weighted_mean():
    pseudo = losses.log_pseudo_labels(P.log(), WEIGHTS).exp()
    assert pseudo.tolist() == [approx([(4 * 0.8 + 2 * 0.4) / 6, (4 * 0.2 + 2 * 0.6) / 6])]


def test_eq_9_adds_the_running_mean():
    weights = losses.authorities(losses.pair_discrepancy(P), RUNNING_MEAN, 0.1)
    assert weights.flatten().tolist() == approx([1 / (0.2 + 0.05), 1 / (0.4 + 0.1)])


def test_eq_9_stays_finite_when_a_pair_agrees_exactly():
    assert losses.authorities(torch.zeros(2, 1), torch.zeros(2), 0.0).isfinite().all()


def test_eq_9_runs_over_all_samples_seen_and_weighs_each_on_its_own():
    method = crma()
    method.weigh(P.log())
    weights = method.weigh(torch.cat([P, P.flip(0)], dim=2).log())
    first, second = (0.2 + 0.2 + 0.4) / 3, (0.4 + 0.4 + 0.2) / 3
    assert method.mean_discrepancy.tolist() == approx([first, second])
    assert weights[0].tolist() == approx([1 / (0.2 + first / 10), 1 / (0.4 + first / 10)])


def test_eq_10_is_the_divergence_of_the_heads_from_the_pseudo_label():
    pseudo = torch.tensor([[0.75, 0.25]], dtype=torch.float64)
    loss = losses.self_training_loss(P.log(), pseudo.log(), torch.tensor([3.0]))
    assert loss.item() == approx(3 * divergence_from(0.75, 0.25))


def test_eq_11_takes_the_least_running_mean():
    assert losses.beta(WEIGHTS, RUNNING_MEAN).tolist() == approx([0.5 * (4 + 2)])


@pytest.mark.parametrize(
    ("options", "scale", "first"),
    [({}, 1 / 2, 2 / 3), ({}, 1, 2 / 3), ({"ensemble": "uniform"}, 1 / 2, 0.6)],
)
def test_eq_8_to_11_together_as_printed(options, scale, first):
    # The running means start as this sample's own, so w = (1 / 0.22, 1 / 0.44).
    method, beta = crma(ast_scale=scale, **options), 0.2 * (1 / 0.22 + 1 / 0.44)
    loss = method.self_training(P.log())
    assert loss.item() == approx(scale * beta * divergence_from(first, 1 - first))
    assert method.authority() == approx([2 / 3, 1 / 3])


def test_sharpening_squares_a_label_and_divides_it_by_each_class_share():
    pseudo = torch.tensor([[0.75, 0.25]], dtype=torch.float64).log()
    even, uneven = torch.tensor([0.5, 0.5]), torch.tensor([0.9, 0.1])
    assert losses.sharpened(pseudo, even).exp().tolist() == [approx([0.9, 0.1])]
    assert losses.sharpened(pseudo, uneven).exp().tolist() == [approx([0.5, 0.5], abs=1e-3)]


def test_the_default_self_training_loss_does_not_grow_as_lambda_falls():
    # One sample's shares are its own pseudo label, so sharpening gives that label back.
    for lambda_ in (0, 0.1, 10):
        loss = crma(lambda_=lambda_).self_training(P.log())
        assert loss.item() == approx(0.4 * divergence_from(2 / 3, 1 / 3), rel=1e-3)


def test_prediction_is_the_plain_mean_of_all_heads(monkeypatch):
    method = crma().eval()
    monkeypatch.setattr(method.network.heads, "forward", lambda features: P.log())
    assert method(torch.zeros(1, 3, 16, 16)).tolist() == [approx([0.6, 0.4])]


def test_expectations_are_means_over_the_batch():
    twice, labels = torch.cat([P, P], dim=2), torch.tensor([[0], [1]])
    pseudo = torch.tensor([[0.75, 0.25]] * 2).log()
    assert losses.intra_loss(twice).item() == approx(0.6)
    assert losses.inter_loss(twice).item() == approx(0.4)
    assert losses.source_loss(twice.log(), labels.repeat(1, 2)).item() == approx(-log(0.2016))
    loss = losses.self_training_loss(twice.log(), pseudo, torch.tensor([1.0, 3.0]))
    assert loss.item() == approx(2 * divergence_from(0.75, 0.25))
