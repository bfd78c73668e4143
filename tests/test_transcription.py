"""The tuned path gives the losses and weights of the line-by-line algorithm, in float64."""

import ast
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transcription
from transcription import Transcription
from twin import plain_extractor, plain_heads

from crma.config.method_options import CrmaOptions
from crma.data.batches import Batch
from crma.encoders import backbones
from crma.methods import METHODS
from crma.nn import extractors
from crma.nn.network import Network
from crma.training.trainer import Trainer

STEPS, BATCH, CLASSES, RATE = 5, 6, 4, 1e-3


def compare(
    extractor, sources=3, size=16, warmup=0.0, ast_start=0.0, steps=STEPS, frozen=0.0, **options
):
    network = Network(extractor, torch.ones(sources, CLASSES, dtype=torch.bool))
    method = METHODS["crma"](
        network, CrmaOptions(warmup=warmup, ast_start=ast_start, **options)
    ).double()
    trainer = Trainer(method, steps, RATE)
    slow = Transcription(plain_extractor(network), plain_heads(network), **options)
    method.freeze_batch_norm(frozen)
    norms = [module for module in slow.F.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms[len(norms) - round(frozen * len(norms)) :]:
        norm.eval()
    start = [weight.clone() for weight in slow.F.parameters()]

    for step in range(steps):
        # Each domain has its own brightness, so that pooled batch norm would show.
        images = torch.rand(sources + 1, BATCH, 3, size, size, dtype=torch.float64) * 150
        images += 25 * torch.arange(sources + 1).view(-1, 1, 1, 1, 1)
        labels = torch.randint(CLASSES, (sources, BATCH))
        tuned = trainer.step(Batch(images[:-1].flatten(0, 1), labels, images[-1]))

        rate = RATE * (1 + math.cos(math.pi * step / steps)) / 2
        slow.set_rates(rate / 10 if extractor.pretrained else rate, rate)
        *x, x_t = (images - network.mean) / network.std
        expected = slow.iteration(
            list(zip(x, labels, strict=True)), x_t, step < warmup * steps, step < ast_start * steps
        )
        assert [loss.item() for loss in tuned.values()] == pytest.approx(expected, rel=1e-7)

    def weights(F, C):
        return [*F.parameters(), *(w for pair in C for head in pair for w in head.parameters())]

    actual = weights(network.extractor, plain_heads(network))
    torch.testing.assert_close(actual, weights(slow.F, slow.C), rtol=0, atol=1e-8)
    assert not torch.equal(start[0], actual[0])
    return tuned


@pytest.mark.parametrize("sources", [1, 2, 4])
def test_any_number_of_sources(sources):
    losses = compare(extractors.compact(16), sources)
    assert list(losses) == ["source", "disagree", "align", "self-train"]


@pytest.mark.parametrize("intra", [True, False])
@pytest.mark.parametrize("inter", [True, False])
@pytest.mark.parametrize("self_train", [True, False])
def test_each_ablation(intra, inter, self_train):
    losses = compare(extractors.compact(16), intra=intra, inter=inter, ast=self_train)
    assert len(losses) == 1 + intra + (intra or inter) + self_train


@pytest.mark.parametrize(
    "options",
    [
        {"ensemble": "uniform"},
        {"alpha": 2.0, "lambda_": 0.7},
        {"lambda_": 0.0},
        {"ast_scale": 1.0},
        {"ast_weight": 0.1},
        {"warmup": 0.4},
        {"warmup": 0.2, "ast_start": 0.5},
        {"sources": 1, "intra": False},
    ],
    ids=str,
)
def test_options(options):
    compare(extractors.compact(16), **options)


def test_lenet_with_batch_norm_in_its_heads():
    lenet = extractors.lenet(16)
    compare(replace(lenet, head_widths=(lenet.head_widths[0], 24, 16)), steps=3)


@pytest.mark.parametrize("frozen", [0, 0.5])
def test_a_pretrained_timm_model_learns_at_a_tenth_of_the_rate(frozen):
    # Its batch-norm layers are timm's own kind, with the activation built in.
    extractor = backbones.from_timm_registry("test_efficientnet", 48, pretrained=False).extractor(
        True
    )
    compare(extractor, size=48, steps=3, frozen=frozen)


def test_the_transcription_uses_nothing_of_the_product():
    tree = ast.parse(Path(transcription.__file__).read_text())
    imported = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    imported |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    assert {name.split(".")[0] for name in imported} == {"torch"}
