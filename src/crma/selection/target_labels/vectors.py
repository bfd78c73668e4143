"""For vectors, an ensemble learns from the sources, and the target's labels then correct it."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crma.config.registry import AUTO
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData, Indices
from crma.data.finding import Finding
from crma.data.purposes import CORRECT, MEASURE, UNKNOWN
from crma.diagnostics.assessment import target_sample
from crma.diagnostics.measurement import HeldOutLabels
from crma.errors import plural
from crma.methods.ensemble import CorrectedEnsemble, WeightedEnsemble
from crma.model.fit_context import FitContext
from crma.nn.architecture import Architecture
from crma.nn.correction import Correction, TargetKernel
from crma.selection import label_shift, vectors
from crma.selection.result import FitResult
from crma.selection.target_labels import gaussian_process
from crma.selection.target_labels.sampling import sign_of_choice
from crma.tasks.classification import Classification
from crma.tasks.regression import Regression
from crma.training.inference import probabilities

MOST_LABELS = 1000  # The correction's cost grows with their cube. Any more join the sources.
MOST_CORRECTIONS, TARGET_ROWS = 10_000, 3000
SHARE_ROUNDS, ANCHORS_A_LABEL, ANCHORS_A_NEW_LABEL = 30, 8, 3
NEW_CLASS_ROUNDS, LETTING_GO = 3, 0.2


def is_correctable(method: str, architecture: Architecture, regression: Regression | None) -> bool:
    """Return whether such a run learns its target labels here."""
    return method == AUTO and architecture.takes_vectors and not regression


@torch.no_grad()
def fit(context: FitContext, data: AdaptationData) -> FitResult:
    """Without target labels, this is the ensemble as it is."""
    if not (labelled := data.target_labels):
        return _ensemble(context, data)
    purposes = labelled.purposes[labelled.rows]
    fair = np.concatenate(
        [labelled.rows[purposes == MEASURE], labelled.rows[~np.isin(purposes, [MEASURE, CORRECT])]]
    )
    fair, surplus = fair[:MOST_LABELS], labelled.subset(fair[MOST_LABELS:])
    sources = [*data.without_target_labels().sources, *[surplus] * bool(len(surplus))]
    result, classes = _uncorrected(context, replace(data, sources=sources))
    base = result.classifier
    assert isinstance(base, WeightedEnsemble) and result.risk_ratio is not None

    sample = target_sample(data)
    uncorrected = probabilities(base, sample) @ classes.numpy()
    base.class_prior_ratio = base.class_prior_ratio.cpu() * result.risk_ratio  # It gives risks now.
    fitter = _Fitter(base.cpu(), classes, torch.from_numpy(sample[:TARGET_ROWS]), labelled, context)
    unknown = fair[labelled.purposes[fair] == UNKNOWN]
    sign = len(unknown) and sign_of_choice(*fitter.predicted_and_true(unknown), fitter.target[1])
    chosen = unknown if sign else unknown[:0]
    fair, corrections = fair[~np.isin(fair, chosen)], labelled.rows[purposes == CORRECT]
    share_changes = fitter.learn(fair)
    if len(corrections := np.concatenate([corrections, chosen])[:MOST_CORRECTIONS]):
        fitter.learn_corrections(corrections, len(data.target))

    prior, towards_uniform = torch.from_numpy(data.smoothed_shares()), result.towards_uniform
    on_target, (left_out, before) = fitter.on_target(), fitter.left_out()
    favour = label_shift.towards_uniform(on_target, prior, towards_uniform)
    # A rare class's label raises its share, and so would lower its own left-out probability.
    left_out *= label_shift.towards_uniform(on_target, prior, towards_uniform, share_changes)
    fitter.correction.class_prior_ratio *= favour
    held_out = HeldOutLabels(
        y=labelled.labels[fair],
        outputs=functional.normalize(left_out, p=1).numpy(),
        is_random=labelled.purposes[fair] == MEASURE,
        uncorrected=uncorrected,
        outputs_before=functional.normalize(
            before / (result.risk_ratio @ classes).clamp_min(1e-6), p=1
        ).numpy(),
    )
    used = plural(len(fair) + len(corrections), "target label")
    return replace(
        result,
        classifier=CorrectedEnsemble.of(base, fitter.correction).to(context.device).eval(),
        remarks=[*result.remarks, f"It was then corrected by {used}."],
        findings=[*result.findings, *([_of_chosen(len(chosen), sign)] if sign else [])],
        unadapted=None,
        risk_ratio=1 / favour,
        held_out_labels=held_out,
    )


def _uncorrected(context: FitContext, data: AdaptationData) -> tuple[FitResult, Tensor]:
    """Return an ensemble of the classes that the sources have, and `Correction.classes`."""
    counts, task = data.class_counts(), context.spec.task
    assert isinstance(task, Classification)
    if not (is_learnt := counts.sum(0) > 0).all():
        names = np.array(task.classes)[is_learnt].tolist()
        task = replace(task, classes=names).with_positive(None, counts[:, is_learnt].tolist())
        places = is_learnt.cumsum() - 1
        sources = [replace(source, labels=places[source.labels]) for source in data.sources]
        data = replace(data, sources=sources, task=task)
        context = replace(context, spec=replace(context.spec, task=task))
    return _ensemble(context, data), torch.eye(len(is_learnt))[torch.from_numpy(is_learnt)]


def _ensemble(context: FitContext, data: AdaptationData) -> FitResult:
    """It does not depend on the target's labels, so retraining with more of them can reuse it."""
    if (kept := context.last_ensemble) is None:
        return vectors.fit(context, data)
    if (key := (data.digest(), replace(context.settings, target_labels=None))) not in kept:
        kept.clear()
        kept[key] = vectors.fit(context, data)
    return deepcopy(kept[key])


class _Fitter:
    """`x` is a sample of the target. Rows are those of `labelled.values`."""

    def __init__(
        self,
        base: WeightedEnsemble,
        classes: Tensor,
        x: Tensor,
        labelled: DomainData,
        context: FitContext,
    ) -> None:
        self.base, self.labelled, n_classes = base, labelled, classes.shape[1]
        kernel = TargetKernel.fit(x, base(x), context.settings.seed)
        self.correction = Correction(
            kernel, classes=classes, class_prior_ratio=torch.ones(n_classes)
        )
        self.target = self.correction.features(x, base(x) @ classes)
        self.correction.weight = gaussian_process.unchanged(self.target)
        self.is_new = classes.sum(0) == 0
        self._fair = [block[:0] for block in self.target]  # the features of what `learn` was given
        self._own_effect = self._fair[1]  # of each one's label on its scores

    def predicted_and_true(self, rows: Indices) -> tuple[Tensor, Tensor]:
        features, truth = self._labelled(rows)
        return features[1], truth.argmax(1)

    def learn(self, rows: Indices) -> Tensor:
        """Return how the target's class shares would change if each row's label were left out."""
        if not len(rows):
            return self.target[1][:0]
        self._fair, truth = self._labelled(rows)
        self.correction.weight, left_out = gaussian_process.fit(self._fair, truth, self.target)
        self._own_effect = torch.cat(self._fair, dim=1) @ self.correction.weight - left_out.scores
        return left_out.share_changes

    def left_out(self) -> tuple[Tensor, Tensor]:
        """Return those rows' probabilities without each one's own label, and without any label.

        The first include the corrections, so that a fair sample shows any harm that those do.
        """
        scores = torch.cat(self._fair, dim=1) @ self.correction.weight - self._own_effect
        return self.correction.from_scores(scores, self._fair[1]), self._fair[1]

    def learn_corrections(self, rows: Indices, n_target: int) -> None:
        """They move the boundaries nearby. The class shares move only by these rows themselves.

        Alone, they would teach that the model is always wrong. So they are fitted beside anchors:
        the target's samples, which stand for those that the user left as they are.
        """
        (features, truth), correction = self._labelled(rows), self.correction
        before, usual = self._corrected(features), self.on_target()
        errors, are_new = truth - before, self.is_new[truth.argmax(1)]
        shares = (usual.mean(0) + errors.sum(0) / n_target).clamp_min(1e-6)
        if are_new.any():
            correction.weight += self._new_classes([f[are_new] for f in features], errors[are_new])
        if not are_new.all():
            denied = -errors.gather(1, before.argmax(1, keepdim=True))[~are_new].sum()
            old = [block[~are_new] for block in features]
            correction.weight += self._moved_boundaries(old, errors[~are_new], usual, denied)
        scores, is_old = torch.cat(self.target, dim=1) @ correction.weight, ~self.is_new
        for _ in range(SHARE_ROUNDS):  # A new class takes whatever share the labels give it.
            found = correction.from_scores(scores, self.target[1]).mean(0)[is_old]
            correction.class_prior_ratio[is_old] *= (
                shares[is_old] / shares[is_old].sum() / (found / found.sum())
            )

    def _new_classes(self, features: list[Tensor], errors: Tensor) -> Tensor:
        """A new class's other samples are among the anchors, so those that resemble it let go."""
        usual, design = self.on_target(), torch.cat(self.target, dim=1)
        anchors = functional.normalize(usual.amax(1) ** 3, p=1, dim=0) * len(errors)
        taken = torch.zeros(len(usual))
        for _ in range(NEW_CLASS_ROUNDS):
            holding = ANCHORS_A_NEW_LABEL * anchors * (taken < LETTING_GO)
            weight = self._beside_anchors(features, errors, 0 * usual, holding)
            taken = (design @ weight)[:, self.is_new].sum(1)
        return weight

    def _moved_boundaries(
        self, features: list[Tensor], errors: Tensor, usual: Tensor, denied: Tensor
    ) -> Tensor:
        """The anchors confirm their labels by as much as the corrections have `denied` theirs."""
        anchors = torch.full([len(usual)], ANCHORS_A_LABEL * len(errors) / len(usual))
        strength = (denied / (anchors @ (1 - usual.amax(1)) + 1e-6)).clamp(0, 1)
        confirmed = strength * (functional.one_hot(usual.argmax(1), usual.shape[1]) - usual)
        return self._beside_anchors(features, errors, confirmed, anchors)

    def _beside_anchors(
        self, features: list[Tensor], errors: Tensor, of_anchors: Tensor, anchor_weight: Tensor
    ) -> Tensor:
        return gaussian_process.fit_locally(
            [torch.cat(pair) for pair in zip(features, self.target, strict=True)],
            torch.cat([errors, of_anchors]),
            torch.cat([torch.ones(len(errors)), anchor_weight]),
        )

    def on_target(self) -> Tensor:
        return self._corrected(self.target)

    def _corrected(self, features: list[Tensor]) -> Tensor:
        scores = torch.cat(features, dim=1) @ self.correction.weight
        return self.correction.from_scores(scores, features[1])

    def _labelled(self, rows: Indices) -> tuple[list[Tensor], Tensor]:
        """Return the rows' features, and their labels as one-hot."""
        x, classes = torch.from_numpy(self.labelled.values[rows]), self.correction.classes
        truth = torch.eye(classes.shape[1])[self.labelled.labels[rows]]
        return self.correction.features(x, self.base(x) @ classes), truth


def _of_chosen(n_labels: int, sign: str) -> Finding:
    text = (
        f"The {plural(n_labels, 'target label')} {sign}, so they are taken as corrections, which "
        "neither move the class shares nor measure the model. If they are a random sample "
        f"instead, give their file a column crma_purpose that says {MEASURE}."
    )
    return Finding("target labels", text)
