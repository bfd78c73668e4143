"""The candidates, and the arithmetic that joins them, against references and known answers."""

import numpy as np
import pytest
import torch
from shifts import accuracy, adapt, cloud
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge as ReferenceRidge

from crma.selection import label_shift
from crma.selection.candidates import discriminant, logistic, ridge, trees
from crma.selection.label_shift import Correction
from crma.selection.weighting import FITTED, Signals


def test_the_forest_answers_as_scikit_learn_does():
    (x, y), (new, _) = cloud(0, (75, 0, 75), noise=3), cloud(1, noise=3)
    fitted = ExtraTreesClassifier(max_features=0.5, min_samples_leaf=2, random_state=0).fit(x, y)
    ours = trees.grow(x, y // 2, 2, seed=0)(torch.tensor(new).float())
    with_a_class_absent = trees.grow(x, y, 3, seed=0)(torch.tensor(new).float())
    assert set(with_a_class_absent.argmax(1).tolist()) == {0, 2}
    np.testing.assert_allclose(ours, fitted.predict_proba(new), atol=1e-6)


def test_the_kernel_regression_is_scikit_learns_however_its_rows_are_added():
    x, y = (torch.tensor(each) for each in cloud(0))
    x, weight = x.float(), torch.rand(len(y)) + 0.5
    ours = (
        ridge.RidgeStatistics.empty(8, 3, 0)
        .plus(x[:50], y[:50], weight[:50])
        .plus(x[50:], y[50:], weight[50:])
    )
    lifted = ours.kernel.features(x).double()
    theirs = (
        ReferenceRidge(ridge.PENALTY).fit(lifted, np.eye(3)[y], weight.double()).predict(lifted)
    )
    np.testing.assert_allclose(ours.solve()(x), torch.tensor(8 * theirs).softmax(1), atol=1e-3)


def test_the_discriminant_and_its_shrinkage_are_scikit_learns():
    x, y = cloud(0, (20, 30, 50), noise=np.arange(1, 9))
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3).fit(x, y)
    rows = torch.tensor(x).float()
    moments = discriminant.Moments.of(rows, torch.tensor(y), torch.ones(100), 3)
    weight, bias = moments.solve(0.3, torch.tensor([0.2, 0.3, 0.5]))
    np.testing.assert_allclose(weight.T, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(bias, theirs.intercept_, atol=1e-4)
    ours = discriminant.ledoit_wolf(rows - rows.mean(0))
    assert ours == pytest.approx(ledoit_wolf_shrinkage(x), abs=1e-4)


def test_sinkhorn_gives_the_wanted_class_shares():
    p = torch.tensor(np.random.default_rng(0).dirichlet([5, 1, 1], 200)).float()
    shares = torch.tensor([0.2, 0.3, 0.5])
    balanced = torch.nn.functional.normalize(p * discriminant.sinkhorn(p, shares), p=1)
    np.testing.assert_allclose(balanced.mean(0), shares, atol=1e-3)


def test_the_logistic_regression_learns_many_classes_of_wide_rows():
    rng, y = np.random.default_rng(0), torch.arange(600) % 100
    x = torch.tensor(rng.normal(rng.normal(size=(100, 1000))[y], 2)).float()
    model = logistic.fit(x[:500], y[:500], torch.ones(500), n_classes=100, seed=0)
    assert (model(x[500:]).argmax(1) == y[500:]).float().mean() > 0.9


def test_whitening_undoes_a_stretch_that_centring_cannot():
    *sources, (x, y) = (cloud(seed, (100,) * 5) for seed in range(3))
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8))).Q
    target = x @ (axes * np.geomspace(0.15, 6, 8)) @ axes.T, y
    whitened, centred = (adapt(sources, target, only=n) for n in ("whitened", "centred"))
    assert accuracy(whitened, target) > accuracy(centred, target) + 0.05


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_learns_a_sharp_rule_among_noise_and_is_chosen_for_it(n_classes):
    def domain(seed):
        x = np.random.default_rng(seed).uniform(-1, 1, (900, 14))
        return x, ((x[:, :2] > 0.2).sum(1) + (x[:, 2] > 0.7)) % n_classes

    *sources, target = map(domain, range(4))
    model, kernel = adapt(sources, target), adapt(sources, target, only="kernel")
    assert accuracy(model, target) > 0.92 > 0.85 > accuracy(kernel, target)
    assert model.summary["auto"]["candidates"]["boosted"]["weight"] > 0.3


def test_class_shares_are_recovered_from_true_probabilities():
    x = torch.randn(20_000) + torch.where(torch.arange(20_000) < 2000, 1, -1)
    p, even = torch.stack([-x, x], dim=1).softmax(1), torch.tensor([0.5, 0.5])
    found = label_shift.class_prior_ratio(p, even, Correction(1)) * even
    np.testing.assert_allclose(found, [0.9, 0.1], atol=0.015)


def test_a_weak_models_slight_lean_is_not_blown_up_into_one_class():
    lean = 0.52 + 0.1 * torch.linspace(-1, 1, 500)
    p, even = torch.stack([lean, 1 - lean], dim=1), torch.tensor([0.5, 0.5])
    strongest = Correction(label_shift.strength(misfit_of_centring=9))
    labels = (p * label_shift.class_prior_ratio(p, even, strongest)).argmax(1)
    assert labels.float().mean() > 0.25


def test_tied_candidates_share_the_weight_and_a_poor_one_gets_none():
    tied = {str(n): Signals(0.8, 0) for n in range(50)}
    weights = FITTED.weights(tied | {"poor": Signals(0.5, 0)})
    assert weights == pytest.approx(dict.fromkeys(tied, 1 / 50))
