"""Each baseline against loops over single samples, and its gain on a shift that suits it."""

import math
from functools import cache
from itertools import combinations, product
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from manual import named
from pictures import QUICK_FLAGS
from torch import nn

import crma
from crma.config.registry import method_options
from crma.methods import METHODS, Batch, dan, ltc_msda, mdda
from crma.nn.critics import Critics
from crma.nn.extractors import Extractor

M, B, D, K = 3, 4, 5, 3
BASELINES = [
    name
    for name in method_options()
    if name not in ("crma", "auto", "crma-views", "source-views", "source-only", "pooled")
]


class Case:
    """A method on a linear extractor, and its parts applied to one sample at a time."""

    def __init__(self, name, **options):
        extractor = Extractor(nn.Linear(D, D), (D,), mean=(), std=())
        known, options = torch.ones(M, K, dtype=torch.bool), method_options()[name](**options)
        self.method = METHODS[name].build(extractor, known, options).double().eval()
        for weight in self.method.parameters():  # so that copies differ from their originals
            weight.data += 0.05 * torch.randn_like(weight)
        self.x, self.t = torch.randn(M, B, D).double(), torch.randn(B, D).double() + 1
        self.y = torch.randint(K, (M, B))
        self.F = self.method.network.extractor
        self.pairs = list(product(range(M), range(B)))

    def losses(self, stage=0, progress=0.3):
        batch = Batch(self.x.flatten(0, 1), self.y, self.t)
        return [update.loss for update in self.method.stages()[stage].updates(batch, progress)]

    def p(self, head, features, heads=None):
        (layer,) = (heads or self.method.network.heads).layers
        return (features @ layer.weight[head] + layer.bias[head, 0]).softmax(0)

    def ce(self, head, sources, F=None):
        picked = (
            self.p(head, (F or self.F)(self.x[m, i]))[self.y[m, i]]
            for m, i in self.pairs
            if m in sources
        )
        return mean(-p.log() for p in picked)

    def gap(self, first):
        return mean((self.p(first, f) - self.p(first + 1, f)).abs().mean() for f in self.F(self.t))


def mean(terms):
    return torch.stack(list(terms)).mean(0)


def score(critics, at, x):
    for layer in critics.layers:
        x = x.relu() if isinstance(layer, nn.ReLU) else x @ layer.weight[at] + layer.bias[at, 0]
    return x[0]


def bce(critics, at, sources, target):
    real = mean(-score(critics, at, f).sigmoid().log() for f in sources)
    return real + mean(-(1 - score(critics, at, f).sigmoid()).log() for f in target)


def close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-9, rtol=1e-7)


def slope(loss, module):
    return torch.autograd.grad(loss, next(module.parameters()), retain_graph=True)[0]


def test_dan():
    case = Case("dan", weight=0.7)
    s, t = case.F(case.x).flatten(0, 1).tolist(), case.F(case.t).tolist()
    typical = fmean(math.dist(a, b) ** 2 for a, b in product(s + t, repeat=2))

    def kernel(pairs):
        widths = [2 * typical * 2**power for power in range(-3, 2)]
        return fmean(sum(math.exp(-(math.dist(a, b) ** 2) / w) for w in widths) for a, b in pairs)

    mmd = kernel(combinations(s, 2)) + kernel(combinations(t, 2)) - 2 * kernel(product(s, t))
    close(case.losses(), [case.ce(0, range(M)) + 0.7 * mmd])
    assert dan.mmd(torch.ones(3, 2), torch.ones(3, 2)) == 0


def test_dann():
    case = Case("dann")
    (loss,), critic = case.losses(), case.method.critic
    source, domain = (
        case.ce(0, range(M)),
        bce(critic, 0, case.F(case.x).flatten(0, 1), case.F(case.t)),
    )
    close(loss, source + domain)
    close(slope(loss, critic), slope(domain, critic))
    close(slope(loss, case.F), slope(source - math.tanh(5 * 0.3) * domain, case.F))


def test_adda():
    case = Case("adda")
    critic, kept = case.method.critic, case.method.copies[0]
    close(case.losses(0), [case.ce(0, range(M))])
    fooled = mean(-score(critic, 0, f).sigmoid().log() for f in case.F(case.t))
    close(case.losses(1), [bce(critic, 0, kept(case.x).flatten(0, 1), case.F(case.t)), fooled])
    case.method.stages()[1].begin()
    assert torch.equal(kept.weight, case.F.weight)


def test_mcd():
    case = Case("mcd")
    source = case.ce(0, range(M)) + case.ce(1, range(M))
    close(case.losses(), [source, source - case.gap(0), *[case.gap(0)] * 4])


@pytest.mark.parametrize("hard", [False, True])
def test_mdan(hard):
    case = Case("mdan", hard=hard, weight=0.3)
    errors = torch.stack([case.ce(0, [m]) for m in range(M)])
    critics = case.method.critics
    domains = torch.stack(
        [bce(critics, m, case.F(case.x[m]), case.F(case.t)) / 2 for m in range(M)]
    )

    def bound(domains):
        soft = sum((10 * (e + 0.3 * d)).exp() for e, d in zip(errors, domains, strict=True))
        return max(errors) + 0.3 * min(domains) if hard else soft.log() / 10

    (loss,) = case.losses()
    close(loss, bound(domains))
    close(slope(loss, critics), slope(bound(domains), critics))
    close(slope(loss, case.F), slope(bound(2 * domains.detach() - domains), case.F))


@pytest.mark.parametrize("name", ["m3sda", "m3sda-beta"])
def test_m3sda(name):
    case, each = Case(name, weight=0.3), METHODS[name].heads_each
    distance = 0
    for order in (1, 2):
        *sources, target = (mean(f**order for f in case.F(x)).tolist() for x in (*case.x, case.t))
        distance += fmean(math.dist(s, target) for s in sources)
        distance += fmean(math.dist(a, b) for a, b in combinations(sources, 2))
    source = sum(case.ce(head, [head // each]) for head in range(M * each))
    expected = [source + 0.3 * distance]
    if name == "m3sda-beta":
        gaps = sum(case.gap(2 * m) for m in range(M))
        expected += [source - gaps, *[gaps] * 4]
    close(case.losses(), expected)


def test_dctn():
    case = Case("dctn", threshold=0.4)
    method, source = case.method, sum(case.ce(m, [m]) for m in range(M))

    def off(m, x, wanted):
        return mean((score(method.critics, m, f) - wanted) ** 2 for f in case.F(x))

    critics = [off(m, case.x[m], 0) + off(m, case.t, 1) for m in range(M)]
    worst = critics.index(max(critics))
    close(case.losses(0), [source])
    confusion = (off(worst, case.x[worst], 0.5) + off(worst, case.t, 0.5)) / 2
    close(case.losses(1), [source + confusion, sum(critics)])
    close(method.perplexity, 0.95 * 0.5 + 0.05 * torch.stack(critics))

    shares = torch.tensor([0.6, 0.3, 0.1]).double()
    method.perplexity = 2 * shares
    votes = [
        sum(shares[m] * case.p(m, f, method.labellers) for m in range(M))
        for f in method.copies[0](case.t)
    ]
    method.options = method_options()["dctn"](
        threshold=float(mean(v.max() for v in votes).detach())
    )
    sure = [
        (f, v.argmax())
        for f, v in zip(case.F(case.t), votes, strict=True)
        if v.max() >= method.options.threshold
    ]
    close(
        case.losses(2), [source - sum(case.p(m, f)[k].log() for f, k in sure for m in range(M)) / B]
    )
    close(method(case.t)[0], sum(shares[m] * case.p(m, case.F(case.t[0])) for m in range(M)))


def test_mdda():
    case = Case("mdda")
    method = case.method
    own, theirs = method.of_sources, method.of_target
    close(case.losses(0), [sum(case.ce(m, [m], own[m]) for m in range(M))])
    s = [[score(method.critics, m, f) for f in own[m](case.x[m])] for m in range(M)]
    t = [mean(score(method.critics, m, f) for f in theirs[m](case.t)) for m in range(M)]
    close(case.losses(1)[1], -sum(t))
    close(method.distance, 0.05 * torch.stack([mean(s[m]) - t[m] for m in range(M)]))
    near = [sorted(range(B), key=lambda i: abs(s[m][i] - t[m]))[: B // 2] for m in range(M)]
    picked = ([case.p(m, own[m](case.x[m, i]))[case.y[m, i]] for i in near[m]] for m in range(M))
    close(case.losses(2), [sum(mean(-p.log() for p in each) for each in picked)])

    method.distance = torch.tensor([0.5, 1, 2]).double()
    weights = [math.exp(-(w**2) / 2) for w in (0.5, 1, 2)]
    vote = sum(weights[m] * case.p(m, theirs[m](case.t[0])) for m in range(M))
    close(method(case.t)[0], vote / sum(weights))

    linear = Critics(1, D, hidden=()).double()  # whose slope is its weights, everywhere
    w = linear.layers[0].weight[0, :, 0]
    loss = mdda.critic_loss(linear, case.x[:1], case.t[None], torch.rand(1, B, 1).double())
    close(loss[0], (case.t.mean(0) - case.x[0].mean(0)) @ w + 10 * (w.norm() - 1) ** 2)


def test_ltc_msda(monkeypatch):
    monkeypatch.setattr(ltc_msda, "BANDWIDTH", 1.0)
    monkeypatch.setattr(ltc_msda, "SURE", 9)
    case = Case("ltc-msda")
    method, places = case.method, list(product(range(M + 1), range(K)))
    method.prototypes, method.seen = (
        0.4 * torch.randn(M + 1, K, D).double(),
        torch.ones_like(method.seen),
    )
    old = {place: method.prototypes[place].clone() for place in places}
    first, _, last = method.network.heads.layers

    def edge(a, b):
        return (-(a - b).square().sum()).exp()

    def hear(node, others, values):
        weights = [edge(node, other) for other in others]
        return sum(w * v for w, v in zip(weights, values, strict=True)) / sum(weights)

    def log_p(nodes, node, query):
        def logits(x, others):
            inputs = hear(x, others, others) * D**0.5
            return (inputs @ first.weight[0] + first.bias[0, 0]).relu() @ last.weight[
                0
            ] + last.bias[0, 0]

        heard = [*nodes, node] if query else nodes
        values = [logits(each, nodes) for each in nodes] + [logits(node, heard)] * query
        return hear(node, heard, values).log_softmax(0)

    f = [[v / v.norm() for v in case.F(x)] for x in (*case.x, case.t)]
    labels = [*case.y.tolist(), [int(log_p([*old.values()], v, True).argmax()) for v in f[M]]]
    means = {
        (d, k): mean(f[d][i] for i in range(B) if labels[d][i] == k)
        for d, k in places
        if k in labels[d]
    }
    new = old | {place: 0.7 * old[place] + 0.3 * means[place] for place in means}
    nodes = [*new.values()]

    def block(i, j):
        return torch.stack([edge(new[i, a], new[j, b]) for a, b in product(range(K), repeat=2)])

    blocks = ((block(i, i), block(j, j), block(i, j)) for i, j in combinations(range(M + 1), 2))
    expected = (
        mean(-log_p(nodes, new[d, k], False)[k] for d, k in places)
        + mean(-log_p(nodes, f[m][i], True)[labels[m][i]] for m, i in case.pairs)
        + mean(-(p.exp() * p).sum() for p in (log_p(nodes, v, True) for v in f[M])) / K
        + 20 * mean((a - b).square().mean() for three in blocks for a, b in combinations(three, 2))
        + 0.01 * mean((means[place] - new[place]).square().sum() for place in means)
    )
    torch.testing.assert_close(case.losses(), [expected], atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(
        method.prototypes.flatten(0, 1), torch.stack(nodes), atol=1e-6, rtol=0
    )


def turned(rng, domain):
    """Three clouds on a circle, which the target has turned nearly half-way to the next."""
    y = np.arange(300) % 3
    angle = 2 * np.pi * y / 3 + 0.9 * (domain == "target") + rng.normal(0, 0.2, 300)
    points = np.repeat(np.column_stack([np.cos(angle), np.sin(angle)]), 8, axis=1)
    return points + rng.normal(0, 0.2, (300, 16)), y


def shortcut(rng, domain, in_target=None):
    """Half of the columns tell the class in the sources only."""
    y, X = np.arange(300) % 2, rng.normal(0, 0.2, (300, 10))
    misleading = in_target or rng.uniform(-0.5, 1.5, (300, 1))
    X[:, :5] += y[:, None]
    X[:, 5:] += misleading if domain == "target" else y[:, None]
    return X, y


def stuck(rng, domain):
    return shortcut(rng, domain, in_target=1.05)


def new_signs(rng, domain):
    """The target blurs what told the class, and shows it in columns that were noise."""
    y, X = np.arange(300) % 2, rng.normal(0, 0.3, (300, 22))
    X[:, :2] += y[:, None]
    if domain == "target":
        X[:, 2:] += 0.6 * (y[:, None] - 0.5) * np.resize([1, -1], 20)
        X[:, :2] += rng.normal(0, 0.5, (300, 2))
    return X, y


SUITED = {
    **dict.fromkeys(["dan", "adda", "mcd", "m3sda-beta", "mdda", "ltc-msda"], turned),
    **dict.fromkeys(["m3sda", "mdan"], stuck),
    "dann": shortcut,
    "dctn": new_signs,
}


@cache
def accuracy(method, shift):
    rng = np.random.default_rng(0)
    *sources, (X, y) = (shift(rng, name) for name in ("first", "second", "target"))
    options = {
        "steps": 300,
        "batch_size": 32,
        "learning_rate": 0.01,
        "device": "cpu",
        "quiet": True,
    }
    options |= {"rate": 0.1} if method in ("adda", "mdda") else {}  # one layer moves slowly
    options |= {"learning_rate": 0.003, "weight": 0.1} if method == "mdan" else {}
    return np.mean(crma.adapt(sources, X, method=method, **options).predict(X) == y)


@pytest.mark.parametrize("method", BASELINES)
def test_it_beats_source_only_on_a_shift_that_suits_it(method):
    ours, unadapted = (accuracy(each, SUITED[method]) for each in (method, "source-only"))
    assert ours > unadapted + 0.05


def test_the_manuals_new_method_is_usable_by_its_name(labs, run_cli, monkeypatch):
    Path("entropy.py").write_text(named("docs/extending.md", "entropy.py"))
    try:
        line = f"--methods entropy,dan --set weight=0.2 --seeds 1 --targets lab_c {QUICK_FLAGS}"
        assert "entropy" in run_cli(f"--plugin entropy.py benchmark . --out grid {line}").stdout
        assert crma.load("grid/lab_c/entropy-seed0").summary["settings"]["weight"] == 0.2
        assert crma.load("grid/lab_c/entropy-seed0").classifier.options.weight == 0.2
        edited = "from __future__ import annotations\n" + Path("entropy.py").read_text()
        Path("entropy.py").write_text(edited)
        again = run_cli(f"--plugin entropy.py benchmark . --out grid {line}", status=1)
        assert "another version of a plugin" in again.stderr
        del METHODS.entries["entropy"]
        predict = "predict grid/lab_c/entropy-seed0 lab_c --out labels.csv"
        assert "--plugin FILE.py" in run_cli(predict, status=1).stderr
        run_cli(f"--plugin entropy.py {predict}")
    finally:
        METHODS.entries.pop("entropy", None)
