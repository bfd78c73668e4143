"""Noticing samples that are unlike any class, and new data that is unlike the target.

It works on `Preprocessor.sketch`. Saved runs depend on what it computes.
"""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc
from torch import Tensor, nn

from crma.data.adaptation import AdaptationData
from crma.diagnostics import new_groups
from crma.diagnostics.distances import Sketch
from crma.nn.correction import TargetKernel
from crma.nn.shallow import FittedModule, unit_normalised
from crma.tasks.classification import Classification

LEAST_FOR_A_MEAN = 5  # samples. The mean of fewer would come close to being a copy of one.
LEAST_TO_DESCRIBE = 30  # samples, to say what the target is like
SOURCE_ROWS, AXIS_ROWS = 20_000, 1000  # the most that a Gaussian, and its axes, are fitted on
SOURCE_AXES, TARGET_AXES, ROWS_AN_AXIS = 32, 16, 5
SCALE_FLOOR = 0.05  # of the widest axis, so that a flat one does not decide every distance
COVERAGE = 0.99  # of the samples, within a Gaussian's radius

# A sample's novelty scores are in robust standard deviations above the target's median. It is
# unfamiliar if the model doubts it and they pass `NOVEL` on average, or if it is an outlier.
NOVEL, OUTLYING = 1.2, 3
NOT_BETWEEN_CLASSES = 0.5  # A sample between two classes is doubted too, but it is not far off.
MAD_TO_DEVIATION = 1.48
LEAST_SPREADS = (0.7, 0.04, 0.05)  # of each score, for where most of the target is alike in it

GROUP_PENALTY, ENOUGH_LABELS = 0.3, 3

# New data has drifted if over a quarter is outside the target's radius, beyond doubt, or if its
# mean has moved by over a standard deviation besides what chance explains.
MOST_OUTSIDE, USUALLY_OUTSIDE, SIGNIFICANCE, LEAST_FOR_A_SHIFT = 0.25, 0.02, 1e-3, 20


class ClassGaussians(FittedModule):
    """Each class's mean, and the principal axes of the samples around their means."""

    tensors = ("means", "axes", "scales", "radius")
    means: Tensor  # [K, D]; empty if this was never fitted
    axes: Tensor  # [D, A]
    scales: Tensor  # [A + 1]: along each axis, and off them
    radius: Tensor

    @classmethod
    def fit(
        cls, x: Tensor, labels: Tensor, n_classes: int, *, n_axes: int, covers_all: bool = False
    ) -> Self:
        """One half of the rows gives the shape, and the other the size, as new samples would.

        Few rows lie further along their own axes than new ones do. `covers_all` allows for those.
        """
        fitted, held_out = slice(None, None, 2), slice(1, None, 2)
        sizes = labels[fitted].bincount(minlength=n_classes)[:, None]
        sums = x.new_zeros(n_classes, x.shape[1]).index_add_(0, labels[fitted], x[fitted])
        means = torch.where(sizes >= LEAST_FOR_A_MEAN, sums / sizes, x.mean(0))
        residuals = (x - means[labels])[fitted]
        sampled = residuals[:: len(residuals) // AXIS_ROWS + 1].double()
        axes = torch.linalg.svd(sampled, full_matrices=False).Vh
        model = cls(
            means=means, axes=axes[: min(n_axes, len(residuals) // ROWS_AN_AXIS)].T, scales=1.0
        )
        spread = model.whitened(x[held_out], labels[held_out]).square().mean(0).sqrt()
        if covers_all:
            spread = spread.maximum(
                model.whitened(x[fitted], labels[fitted]).square().mean(0).sqrt()
            )
        model.scales = spread + SCALE_FLOOR * spread.max() + 1e-6
        rows = slice(None) if covers_all else held_out
        model.radius = model.whitened(x[rows], labels[rows]).norm(dim=1).quantile(COVERAGE)
        return model

    def whitened(self, x: Tensor, labels: Tensor) -> Tensor:
        """Return coordinates around each sample's class, whose length is its distance."""
        residuals = x - self.means[labels]
        along = residuals @ self.axes
        rest = (residuals - along @ self.axes.T).norm(dim=1, keepdim=True)
        return torch.cat([along, rest], dim=1) / self.scales


class GroupDetector(FittedModule):
    """A kernel regression that tells, of any sample alone, whether it is in a new group."""

    tensors = ("weight", "chances")
    weight: Tensor  # [F, G]; empty if there is no group
    chances: Tensor  # [G]: that each is a class of its own

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.kernel = TargetKernel()

    @classmethod
    def fit(cls, data: AdaptationData, x: Tensor, probabilities: Tensor, sketch: Sketch) -> Self:
        x, probabilities = x[: new_groups.TARGET_ROWS], probabilities[: new_groups.TARGET_ROWS]
        if not (groups := new_groups.find(new_groups.known(data, sketch), x, probabilities)):
            return cls()
        is_member = torch.zeros(len(x), len(groups))
        for index, group in enumerate(groups):
            is_member[group.rows, index] = 1
        detector = cls(chances=[group.chance() for group in groups])
        detector.kernel = TargetKernel.fit(x, torch.cat([probabilities, is_member], dim=1))
        features = torch.cat(detector.kernel(x), dim=1).double()
        gram = features.T @ features + GROUP_PENALTY * torch.eye(features.shape[1])
        detector.weight = torch.linalg.solve(gram, features.T @ is_member.double()).float()
        is_open = detector._sizes(x) >= new_groups.LEAST_SIZE
        if labelled := data.target_labels:  # The user has seen such a group, and has named it.
            is_open &= detector._sizes(sketch(labelled.x)) < ENOUGH_LABELS
        detector.weight = detector.weight[:, is_open].contiguous()
        detector.chances = detector.chances[is_open]
        return detector if is_open.any() else cls()

    def forward(self, x: Tensor) -> Tensor:
        """Return each sample's group, or -1."""
        if not self.weight.numel():
            return torch.full((len(x),), -1)
        scores, groups = (torch.cat(self.kernel(x), dim=1) @ self.weight).max(1)
        return torch.where(scores > 0.5, groups, -1)

    def _sizes(self, x: Tensor) -> Tensor:
        return (self(x) + 1).bincount(minlength=len(self.chances) + 1)[1:]


class NoveltyDetector(FittedModule):
    tensors = ("shift", "median", "spread", "n_fitted")
    shift: Tensor  # of the whole target from the sources
    median: Tensor  # of each novelty score, in the target
    spread: Tensor  # around that
    n_fitted: Tensor  # the samples that `target` was fitted on

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.sources, self.target = ClassGaussians(), ClassGaussians()
        self.groups = GroupDetector()

    @classmethod
    def fit(
        cls, data: AdaptationData, values: NDArray[Any], probabilities: Tensor, sketch: Sketch
    ) -> Self:
        """`values` are target samples in random order, with the classifier's `probabilities`."""
        detector, x, labels = cls(), sketch(values), probabilities.argmax(1)
        if values.ndim == 2 and values.dtype.kind == "f":  # Only vectors lie near their class.
            rng, from_each = np.random.default_rng(0), SOURCE_ROWS // len(data.sources)
            sources = [source.subsample(from_each, rng) for source in data.sources]
            rows = unit_normalised(torch.cat([sketch(source.x) for source in sources]))
            y = torch.from_numpy(np.concatenate([source.y for source in sources]))
            detector.sources = ClassGaussians.fit(rows, y, data.n_classes, n_axes=SOURCE_AXES)
            detector.shift = (unit_normalised(x) - detector.sources.means[labels]).median(0).values
            detector.shift *= len(x) >= LEAST_TO_DESCRIBE
            if isinstance(data.task, Classification):
                detector.groups = GroupDetector.fit(data, x, probabilities, sketch)
        scores = detector._scores(x, probabilities)
        detector.median = scores.median(0).values
        spread = MAD_TO_DEVIATION * (scores - detector.median).abs().median(0).values
        detector.spread = spread.maximum(torch.tensor(LEAST_SPREADS[: len(spread)]))
        if len(x) >= LEAST_TO_DESCRIBE:
            detector.target = ClassGaussians.fit(
                x, labels, data.n_classes, n_axes=TARGET_AXES, covers_all=True
            )
            detector.n_fitted = torch.tensor(len(x) // 2)
        return detector

    def is_unfamiliar(self, x: Tensor, probabilities: Tensor) -> NDArray[np.bool_]:
        scores = (self._scores(x, probabilities) - self.median) / self.spread
        doubted = probabilities.amax(1) < (1 + 1 / probabilities.shape[1]) / 2
        unfamiliar = doubted & (scores.mean(1) > NOVEL)
        if len(self.sources.means):
            distances = self.sources.whitened(unit_normalised(x), probabilities.argmax(1)).norm(
                dim=1
            )
            unfamiliar &= scores[:, 2] > NOT_BETWEEN_CLASSES
            unfamiliar |= (scores[:, 2] > OUTLYING) & (distances > 1.01 * self.sources.radius)
        return (unfamiliar | (self.groups(x) >= 0)).numpy()

    def drift_statistics(self, x: Tensor, probabilities: Tensor) -> NDArray[np.float64]:
        """Return a row for each sample. `has_drifted` takes their sum."""
        if not len(self.target.means):
            return np.zeros((len(x), 2))
        whitened = self.target.whitened(x, probabilities.argmax(1))
        outside = whitened.norm(dim=1) > self.target.radius
        return np.column_stack([np.ones(len(x)), outside, whitened[:, :-1]])

    def has_drifted(self, statistics: NDArray[np.float64]) -> bool:
        """Whether many samples are outside the target's radius, or all lean one way."""
        n_samples, n_outside, sums = int(statistics[0]), int(statistics[1]), statistics[2:]
        if not n_samples:
            return False
        n_fitted = int(self.n_fitted)
        p_value = bdtrc(n_outside - 1, n_samples, USUALLY_OUTSIDE + 2 / n_fitted)
        if n_outside > MOST_OUTSIDE * n_samples and p_value < SIGNIFICANCE:
            return True
        # By chance, the squared shift is a chi-squared variable, which rarely passes this.
        by_chance = (3 * len(sums) + 8) * (1 / n_samples + 1 / n_fitted)
        squared_shift = np.square(sums / n_samples).sum()
        return bool(n_samples >= LEAST_FOR_A_SHIFT and squared_shift > 1 + by_chance)

    def _scores(self, x: Tensor, probabilities: Tensor) -> Tensor:
        """Return the doubt and, for vectors, the angle and distance to the class in the sources."""
        confidence, labels = probabilities.max(1)
        scores = [-confidence.logit(1e-4)]
        if len(self.sources.means):
            unit = unit_normalised(x)
            distances = self.sources.whitened(unit - self.shift, labels).norm(dim=1)
            scores.append(-nn.functional.cosine_similarity(unit, self.sources.means[labels]))
            scores.append((distances + 0.1).log())
        return torch.stack(scores, dim=1)
