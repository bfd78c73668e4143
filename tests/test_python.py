"""Arrays, datasets, a user's own module, and scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn
import torch
from pictures import QUICK, extractor_of, weights
from sheets import FAST, clinic, clinics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import datasets, transforms

import crma

pytestmark = pytest.mark.usefixtures("few_candidates")


def blobs(seed, classes=3, shape=(6,)):
    rng = np.random.default_rng(seed)
    y = np.arange(90) % classes
    centres = np.random.default_rng(9).normal(0, 3, (classes, *shape))
    return centres[y] + rng.normal(seed / 4, 0.5, (90, *shape)), y


def test_arrays_in_memory_and_in_files_give_one_model(here):
    (Xa, ya), (Xb, yb), (Xc, yc) = map(blobs, range(3))
    model = crma.adapt([(Xa, ya), (Xb, list(yb))], Xc, **FAST | {"steps": 60})
    assert (model.predict(Xc) == yc).all() and model.evaluate((Xc, yc)).accuracy == 1
    np.savez("a.npz", X=Xa, y=ya, notes=np.arange(90), labels=["cat", "dog", "owl"])
    np.savez("b.npz", embeddings=Xb, labels=yb[:, None])
    np.savez("c.npz", X=Xc, y=yc, label=yc, key=np.arange(90) + 500)
    np.savez("all.npz", X=[*Xa, *Xb, *Xc], y=[*ya, *yb, *yc], site=np.repeat([1, 2, 3], 90))
    for sources, target, domain in [(["a.npz", "b.npz"], "c.npz", None), ("all.npz", 3, "site")]:
        same = crma.adapt(sources, target, domain=domain, **FAST | {"steps": 60})
        assert weights(same) == weights(model)
    assert model.predictions("c.npz", id="key").ids[0] == "500"
    with pytest.raises(crma.CrmaError, match="5 numbers for each sample, where 6"):
        model.predict(Xc[:, :5])
    with pytest.raises(crma.CrmaError, match="90 rows and 89 labels"):
        crma.adapt((Xa, ya[1:]), Xc)


@pytest.mark.parametrize(
    "names", [[-1, 10], [0.5, 2.0], [False, True], ["007", "x"], ["False", "True"]]
)
def test_labels_come_back_in_their_type(here, names):
    X, y = blobs(0, classes=2)
    y = np.array(names)[y]
    crma.adapt((X, y), blobs(1, 2)[0], out="run", **FAST | {"steps": 40})
    predicted = crma.load("run").predict(X)
    assert predicted.dtype.kind == y.dtype.kind and (predicted == y).all()


def test_datasets_of_images_are_their_folders(labs, monkeypatch):
    monkeypatch.setattr("crma.io.tables.memory.MOST_PIXELS_HELD", 0)
    expected = weights(crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK))
    for transform in (None, transforms.ToTensor()):
        a, b, c = (datasets.ImageFolder(f"lab_{name}", transform) for name in "abc")
        model = crma.adapt([a, b], c, **QUICK)
        assert weights(model) == expected and model.classes == ["bar", "dot", "pole"]


def signals(width=8):
    return nn.Sequential(nn.Conv1d(2, width, 3), nn.BatchNorm1d(width), nn.ReLU())


def test_an_extractor_of_ones_own_on_datasets_of_ones_own(here):
    a, b, c = (TensorDataset(*map(torch.tensor, blobs(at, shape=(2, 9)))) for at in range(3))
    module = signals()
    before = module[0].weight.clone()
    model = crma.adapt([a, b], c, extractor=module, out="run", **FAST | {"steps": 60})
    assert model.evaluate(c).accuracy > 0.9 and torch.equal(module[0].weight, before)
    assert not torch.equal(extractor_of(model)[0][0].weight, before)
    loaded = crma.load("run", extractor=signals())
    assert (loaded.predict_proba(c.tensors[0]) == model.predict_proba(c)).all()
    for call, message in [
        (lambda: crma.load("run"), "extractor=module"),
        (lambda: crma.load("run", extractor=signals(4)), "not built like"),
        (lambda: crma.adapt([a, b], c, extractor=nn.Linear(4, 4)), r"shape \[2, 2, 9\]"),
        (
            lambda: crma.adapt([a, b], c, extractor=signals(), out="run", **FAST | {"steps": 60}),
            "with another extractor",
        ),
    ]:
        with pytest.raises(crma.CrmaError, match=message):
            call()


def test_an_extractor_gets_images_from_0_to_1_and_may_be_frozen(labs):
    seen = []
    module = nn.Conv2d(3, 4, 5, stride=4).requires_grad_(False)
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].max().item()))
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", extractor=module, **QUICK)
    assert 0.9 < max(seen) <= 1
    assert torch.equal(extractor_of(model)[0].weight, module.weight)


@parametrize_with_checks([crma.CRMAClassifier(steps=30, learning_rate=0.01, device="cpu")])
def test_scikit_learns_checks(estimator, check, monkeypatch):
    if "invariance" in check.func.__name__:
        # These ask for 1e-7. In single precision, a batch's size changes the rounding by as much.
        monkeypatch.setattr(
            "sklearn.utils.estimator_checks.assert_allclose",
            lambda a, b, **options: np.testing.assert_allclose(a, b, **options | {"atol": 1e-6}),
        )
    check(estimator)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_adapts_to_the_negative_domain_without_its_labels(routing):
    X, y = map(np.concatenate, zip(*(blobs(at, classes=12) for at in range(3)), strict=True))
    domain = np.repeat([1, 2, -3], 90)

    def fitted(labels):
        pipeline = make_pipeline(StandardScaler(), crma.CRMAClassifier(steps=80, device="cpu"))
        with sklearn.config_context(enable_metadata_routing=routing):
            name = "sample_domain" if routing else "crmaclassifier__sample_domain"
            return pipeline.fit(X, labels, **{name: domain})

    masked = fitted(np.where(domain < 0, -1, y))
    assert masked.score(X[domain < 0], y[domain < 0]) > 0.95 and -1 not in masked.classes_
    assert masked[-1].model_.summary["data"]["sources"].keys() == {"1", "2"}
    assert weights(masked[-1].model_) == weights(fitted(np.where(domain < 0, np.nan, y))[-1].model_)


def test_the_classifier_takes_a_mixed_frame():
    table = clinics()
    X, y, domain = table.iloc[:, :-2], table["Result"], table["Site"].map({"a": 0, "b": 1, "c": -1})
    classifier = crma.CRMAClassifier(steps=100, options={"alpha": 0.2})
    classifier = pickle.loads(pickle.dumps(classifier.fit(X, y.where(domain >= 0), domain)))
    assert classifier.score(clinic(2).iloc[:, :-1], clinic(2)["Result"]) > 0.85
    assert classifier.model_.summary["settings"]["alpha"] == 0.2


def test_numbered_classes_are_in_numerical_order():
    model = crma.adapt(blobs(0, 12), blobs(1, 12)[0], **FAST)
    assert model.classes == [str(number) for number in range(12)]


def test_one_image_is_not_taken_for_a_stack_of_its_rows(labs):
    with pytest.raises(crma.CrmaError, match="a list, even of one"):
        crma.adapt("lab_a", "lab_b", **QUICK).predict(np.zeros((16, 16, 3), np.uint8))
