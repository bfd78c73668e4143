"""What `auto` chooses, and the guards that keep it from doing harm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import CLASSES, QUICK, weights, write_domain
from shifts import accuracy, adapt, cloud
from tiny_encoders import save_open_clip

import crma
from crma.config.registry import CANDIDATES
from crma.data.adaptation import AdaptationData
from crma.data.augment import strong
from crma.data.domain import DomainData
from crma.encoders import names
from crma.nn.shallow import Kernel
from crma.progress import Reporter
from crma.selection import dominance, folds, networks, propagation
from crma.selection.candidates.self_training import LabelPropagation
from crma.selection.noisy_sources import noisy_sources
from crma.tasks.classification import Classification
from crma.tasks.collapse import Collapse
from crma.tasks.metrics import Accuracy
from crma.training import loop
from crma.training.monitor import CollapseMonitor
from crma.training.trainer import Trainer


def candidates(model, field="weight"):
    return {name: each[field] for name, each in model.summary["auto"]["candidates"].items()}


def task_of(domains, groups=None):
    pools = [DomainData(x.astype("f"), np.arange(len(x))) for x, _ in domains]
    sources = [
        DomainData(
            pool.values, pool.rows, y, 1000 * at + pool.rows if groups is None else groups, str(at)
        )
        for at, (pool, (_, y)) in enumerate(zip(pools[:-1], domains, strict=False))
    ]
    return AdaptationData(sources, pools[-1], Classification([*"abc"]))


def weight_of_centring(model):
    return sum(w for name, w in candidates(model).items() if CANDIDATES[name].removes_offset)


def test_sites_with_offsets_are_centred():
    *sources, target = (cloud(seed, offset=4) for seed in range(1, 5))
    model, linear = adapt(sources, target), adapt(sources, target, only="linear")
    assert weight_of_centring(model) > 0.9
    assert accuracy(model, target) > 0.93 > 0.8 > accuracy(linear, target)


def test_a_target_with_other_class_shares_is_not_left_to_centring():
    sources = [cloud(seed, (100,) * 3, noise=2) for seed in range(3)]
    model = adapt(sources, tilted := cloud(9, (200, 8, 0), noise=2))
    assert weight_of_centring(model) < 0.5
    assert accuracy(model, tilted) > accuracy(adapt(sources, tilted, only="centred"), tilted) + 0.2


def test_the_number_of_threads_does_not_change_the_choice():
    *sources, target = (cloud(seed, offset=1, noise=2) for seed in range(4))
    usual, weights_by_threads = torch.get_num_threads(), []
    try:
        for n_threads in (1, 3):
            torch.set_num_threads(n_threads)
            weights_by_threads.append(candidates(adapt(sources, target)))
            assert torch.get_num_threads() == n_threads
    finally:
        torch.set_num_threads(usual)
    assert weights_by_threads[0] == pytest.approx(weights_by_threads[1], abs=0.01)


def test_a_source_of_noise_is_excluded_and_a_small_one_is_not():
    first, second, (x, y), target = (cloud(seed) for seed in range(4))
    noise = (x, np.random.default_rng(0).permutation(y))
    sources = {"a": first, "b": second, "noise": noise, "small": cloud(5, (3, 3, 3))}
    model = adapt(sources, target)
    assert model.summary["auto"]["ignored_sources"] == ["noise"]
    weight = adapt(sources, target, only="crma").summary["authority"]
    assert weight.pop("noise") == 0 < min(weight.values())
    assert accuracy(model, target) > 0.93


def test_a_network_silences_a_source_of_noise(labs, short_folds, monkeypatch):
    monkeypatch.setattr(networks, "FOLD_STEPS", 5)
    write_domain(labs / "noise", 40, np.random.default_rng(1), each=150)
    for at, path in enumerate(sorted(Path("noise").glob("*/*.png"))):
        path.rename(Path("noise", CLASSES[at % 3], path.name))
    model = crma.adapt(["lab_a", "lab_b", "noise"], "lab_c", **QUICK | {"steps": 150})
    assert model.summary["auto"]["ignored_sources"] == ["noise"]
    # It is the largest source, so it was hidden first. That score must not reach the estimate.
    assert [each["hidden"] for each in model.summary["verdict"]["rehearsals"]] == ["lab_b"]
    assert model.evaluate("lab_c").accuracy > 0.9


def test_a_rare_one_of_two_classes_is_found_by_default():
    *sources, target = (cloud(seed, (490, 10), noise=3) for seed in range(4))
    usual, accurate = adapt(sources, target), adapt(sources, target, metric="accuracy")
    rare = cloud(9, (0, 200), noise=3)
    assert accuracy(usual, rare) > 0.65 > accuracy(accurate, rare)
    assert accuracy(accurate, target) > 0.95
    assert usual.summary["verdict"]["metric"] == "balanced"
    assert "Only 2.0% of the sources are 1" in usual.summary["checks"][0]["text"]
    assert not accurate.summary["checks"]
    assert usual.summary["verdict"]["baseline"] == 0.5 < accurate.summary["verdict"]["baseline"]


def test_a_rare_label_comes_with_its_true_chance_of_being_right(tmp_path):
    *sources, target = (cloud(seed, (950, 50), noise=3) for seed in range(3))
    model = adapt(sources, target, out=tmp_path / "run", report=False)
    found = crma.load(tmp_path / "run").predictions(target[0])
    said_rare = found.labels == "1"
    assert said_rare.mean() > 0.1 and said_rare.sum() == model.summary["predicted"]["1"]
    assert found.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.03)
    assert found.confidence[said_rare].mean() == pytest.approx(target[1][said_rare].mean(), abs=0.1)
    assert found.csv().count(b",1,") == said_rare.sum()


def test_a_rare_class_that_one_source_has_is_still_tested():
    sources = [cloud(seed, (300, n_rare), noise=3) for seed, n_rare in enumerate((12, 0, 0))]
    model, target = adapt(sources, cloud(3, (290, 10), noise=3)), cloud(4, (500, 500), noise=3)
    estimate = model.summary["estimated_accuracy"]
    assert estimate["low"] < accuracy(model, target) < estimate["high"]
    assert "never tested" in model.summary["verdict"]["text"]


def test_centring_on_request_is_doubted_where_the_class_shares_have_moved():
    sources, status = [cloud(seed, (100, 100)) for seed in range(3)], {}
    for sizes in ((100, 100), (180, 20)):
        summary = adapt(sources, cloud(3, sizes), only="whitened").summary
        status[sizes] = {each["check"]: each["status"] for each in summary["checks"]}.get(
            "centring"
        )
    assert status == {(100, 100): None, (180, 20): "doubtful"}


@pytest.mark.parametrize("sizes", [(85, 15), (90, 90, 4)])
def test_accuracy_stays_the_default_for_other_class_shares(sizes):
    model = adapt([cloud(0, sizes)], cloud(1, sizes), only="linear")
    assert model.summary["verdict"]["metric"] == "accuracy"


def test_a_collapsed_candidate_is_rejected(monkeypatch):
    def broken(candidate, data):
        if len(data.adaptation.sources) < 3:  # It does well in the folds.
            return data.kernel
        return Kernel(**data.kernel.state_dict() | {"bias": torch.tensor([99.0, 0, 0])})

    monkeypatch.setattr(LabelPropagation, "fit", broken)
    model = adapt([cloud(seed) for seed in range(3)], cloud(3))
    assert candidates(model, "collapsed")["smoothed"] and not candidates(model)["smoothed"]
    assert "Rejected smoothed" in model.summary["auto"]["explanation"]
    assert sum(candidates(model).values()) == pytest.approx(1)
    assert model.summary["verdict"]["collapse"] is None
    forced = adapt([cloud(seed) for seed in range(3)], cloud(3), only="smoothed")
    assert forced.summary["verdict"]["collapse"]["classes"] == ["1", "2"]
    assert forced.summary["estimated_accuracy"]["value"] < 0.45


def test_a_network_that_collapses_is_trained_again_without_the_target(labs, monkeypatch):
    fell = Collapse("earlier labels", [1, 2], 0.6, [1, 0, 0], [0.4, 0.3, 0.3])
    monkeypatch.setattr(
        CollapseMonitor, "finish", lambda self: fell if self.trainer.method.sees_target else None
    )
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    assert candidates(model) == {"adapted-shape": 0, "unadapted-shape": 1}
    plain = crma.adapt(["lab_a", "lab_b"], "lab_c", only="unadapted-shape", **QUICK)
    assert weights(crma.load("run")) == weights(plain)
    assert model.summary["verdict"]["collapse"] is None


@pytest.fixture
def short_folds(monkeypatch):
    monkeypatch.setattr(networks, "LEAST_STEPS", 1)
    monkeypatch.setattr(networks, "FOLD_STEPS", 40)


def test_images_whose_class_is_their_colour_are_not_recoloured(short_folds):
    def domain(seed):
        rng, y = np.random.default_rng(seed), np.arange(60) % 3
        return (rng.integers(60, size=(60, 16, 16, 3)) + 150 * np.eye(3)[y, None, None]).astype(
            "B"
        ), y

    model = crma.adapt([domain(0), domain(1)], domain(2)[0], **QUICK | {"steps": 40})
    assert candidates(model)["unadapted-colour"] == 0 and candidates(model)["adapted-shape"] == 1
    assert accuracy(model, domain(2)) > 0.9


def test_a_resumed_run_does_not_cross_validate_again(labs, short_folds, monkeypatch):
    monkeypatch.setattr(networks, "FOLD_STEPS", 3)
    unbroken, step = crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK), Trainer.step

    def stopping(trainer, batch):
        if trainer.done == 4:
            raise KeyboardInterrupt
        return step(trainer, batch)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "checkpoint_gap", lambda seconds: 0)
        patch.setattr(Trainer, "step", stopping)
        with pytest.raises(KeyboardInterrupt):
            crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    monkeypatch.delattr(networks, "make_folds")
    resumed = crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", **QUICK)
    assert (
        weights(resumed) == weights(unbroken)
        and resumed.summary["auto"] == unbroken.summary["auto"]
    )


@pytest.mark.parametrize("level", ["gentle", "shape", "colour"])
def test_only_the_boldest_views_change_a_hue(level):
    red = torch.tensor([200.0, 40, 40]).view(1, 3, 1, 1).expand(200, 3, 16, 16).clone()
    changed = strong(red, level)
    assert changed.min() >= 0 and changed.max() <= 255.01 and red[0, 0].eq(200).all()
    assert (changed.mean((2, 3)).argmax(1) == 0).all() == (level != "colour")


@pytest.mark.parametrize("sources", [1, 2, 6])
def test_a_fold_never_trains_on_the_rows_or_subjects_that_it_scores(sources):
    domains = [cloud(seed) for seed in range(sources + 1)]
    for at, (x, _) in enumerate(domains):
        x[:, 0], x[:, 1] = np.arange(180) // 4, at
    task = task_of(domains, groups=np.arange(180) // 4)
    planned = folds.make_folds(
        task,
        np.random.default_rng(0),
        sketch=torch.from_numpy,
        metric=Accuracy(),
        n_folds=(3, 5),
        train_rows=500,
        test_rows=500,
    )
    assert len(planned) == min(max(sources, 3), 5)
    for each in planned:
        trained_on = np.concatenate([source.x for source in each.data.sources])
        assert not {*trained_on[:, 0]} & {*each.held_out.x[:, 0]}
        assert sources not in {*trained_on[:, 1], *each.data.target.x[:, 1]}


def test_the_group_column_is_no_feature_and_keeps_the_estimate_honest():
    rng = np.random.default_rng(0)  # the labels are noise, which only a subject's own rows reveal
    subjects = pd.DataFrame(rng.normal(size=(60, 6)), columns=[*"abcdef"])
    source = pd.concat([subjects.assign(label=rng.integers(2, size=60), who=range(60))] * 5)
    source["a"] += rng.normal(0, 0.01, len(source))  # Exact copies would be found without --group.
    options = {"quiet": True, "only": "trees"}
    fooled = crma.adapt(source.drop(columns="who"), subjects + 0.01, **options).summary
    honest = crma.adapt(source, subjects + 0.01, group="who", **options).summary
    scores = [np.mean([r["score"] for r in s["verdict"]["rehearsals"]]) for s in (fooled, honest)]
    assert scores[0] > 0.95 > 0.7 > scores[1] and "who" not in honest["columns"]
    with pytest.raises(crma.CrmaError, match="no column whom"):
        crma.adapt(source, subjects, group="whom")


@pytest.mark.parametrize(
    ("source", "target"), [((1, 1), (1,)), ((40, 40), (3, 2)), ((2, 2), (30, 30))]
)
def test_very_few_samples_still_give_a_model(source, target, tmp_path):
    model = adapt([cloud(0, source)], cloud(1, target), out=tmp_path / "run")
    found = model.summary["estimated_accuracy"]
    assert 0 <= found["low"] <= found["value"] <= found["high"] <= 1
    assert crma.load(tmp_path / "run").predict(cloud(2, (2, 2))[0]).shape == (4,)


@pytest.mark.parametrize("telling", [True, False])
def test_class_names_earn_their_weight(labs, monkeypatch, telling):
    def embedded(encoder, classes):
        """Directions that tell the classes apart, in the right order or in a wrong one."""
        paths = sorted(map(str, labs.glob("lab_*/*/*.png")))
        x = encoder.embed(paths, torch.device("cpu"), Reporter(True), "").values
        truth = np.array([[f"/{name}/" in path for name in classes] for path in paths], float)
        found = np.linalg.lstsq(x, truth, rcond=None)[0].T
        return found if telling else np.roll(found, 1, axis=0)

    save_open_clip(labs / "clip")
    monkeypatch.setattr(names, "embed", embedded)
    model = crma.adapt(
        ["lab_a", "lab_b"], "lab_c", encoder="./clip", steps=9, out="run", quiet=True
    )
    assert (candidates(model)["names"] > 0) == telling
    np.testing.assert_array_equal(
        crma.load("run").predict_proba("lab_c"), model.predict_proba("lab_c")
    )


def test_an_unknown_candidate_is_refused():
    with pytest.raises(crma.CrmaError, match="only must be one of linear, kernel, trees"):
        adapt([cloud(0)], cloud(1), only="forest")


def test_sources_of_few_subjects_are_not_taken_for_noise():
    for seed in range(10):
        domains = [cloud(10 * seed + at, (2, 2), noise=4) for at in range(4)]
        task = task_of([(x.repeat(40, axis=0), y.repeat(40)) for x, y in domains])
        for at, source in enumerate(task.sources):
            source.groups[:] = 10 * at + np.arange(160) // 40
        assert not noisy_sources(task, np.random.default_rng(0))


def test_propagation_mends_stray_labels_and_keeps_clusters_apart():
    truth = torch.arange(3).repeat_interleave(40)
    vectors = torch.eye(3)[truth] + 0.1 * torch.randn(120, 3)
    given = torch.where(torch.arange(120) % 8 == 0, (truth + 1) % 3, truth)
    p = propagation.propagated(
        vectors, torch.eye(3)[given], propagation.NEIGHBOURS_SHARE, propagation.ROUNDS
    )
    assert p.argmax(1).equal(truth)
    torch.testing.assert_close(p.sum(1), torch.ones(120))


def test_a_fine_tuned_network_learns_its_propagated_labels(labs, monkeypatch):
    def all_dots(vectors, p, *_):
        return torch.eye(3)[[CLASSES.index("dot")] * len(p)]

    save_open_clip(labs / "clip")
    for name in ("LEAST_SAMPLES", "LEAST_FOR_A_CLASS"):
        monkeypatch.setattr(propagation, name, 1)
    monkeypatch.setattr(propagation, "propagated", all_dots)
    monkeypatch.setattr(CollapseMonitor, "finish", lambda _: None)
    options = QUICK | {"encoder": "./clip", "image_size": 32, "finetune": True}
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", **options)
    assert candidates(model) == {"crma": 1}
    assert model.spec.members["crma"].options["ast_start"] == 0.5
    assert set(model.predict("lab_c")) == {"dot"}


@pytest.mark.parametrize(("bars", "adapted"), [(0, True), (120, False)])
def test_a_target_of_mostly_one_class_is_not_adapted_to(bars, adapted, labs):
    write_domain(labs / "more", 100, np.random.default_rng(1), classes=["bar"], each=bars)
    for path in Path("more/bar").iterdir():
        path.rename(f"lab_c/bar/more-{path.name}")
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", **QUICK | {"steps": 120})
    assert candidates(model) == {"adapted-shape" if adapted else "unadapted-shape": 1}
    assert ("one class" in model.summary["auto"]["explanation"]) != adapted
    assert model.evaluate("lab_c").accuracy > 0.9


@pytest.mark.parametrize(
    ("before", "after", "confidence_of_the_rest", "expected"),
    [
        (90, 90, 0.9, True),
        (100, 75, 0.6, True),  # the target's statistics break a true class up
        (100, 50, 0.6, False),  # they undo a change of style
        (100, 75, 0.95, False),  # and bring a second class to light
        (60, 60, 0.9, False),
    ],
)
def test_dominance_is_told_from_a_change_of_style(before, after, confidence_of_the_rest, expected):
    def probabilities(first):
        p = np.where(np.arange(100) < first, 0.9, 1 - confidence_of_the_rest)
        return np.stack([p, 1 - p], 1)

    even = np.array([0.5, 0.5])
    assert dominance.dominates(probabilities(before), probabilities(after), even) == expected


def test_copies_of_a_row_do_not_mislead_the_estimate():
    (x, y), target = cloud(0, (40,) * 3), cloud(1, (100,) * 3)
    blanks, any_labels = np.zeros((60, 8)), np.arange(60) % 3
    model = adapt([(np.vstack([*[x] * 6, blanks]), np.hstack([*[y] * 6, any_labels]))], target)
    assert abs(model.summary["estimated_accuracy"]["value"] - accuracy(model, target)) < 0.15
