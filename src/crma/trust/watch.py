"""What a model keeps of its data, to calibrate its confidence and to notice strange samples."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc
from torch import Tensor, nn

from crma.data.task import Task
from crma.nn.shallow import Fitted, on_sphere
from crma.trust.distances import sketch

LEAST_FOR_A_MEAN = 5  # samples. The mean of fewer would come close to being a copy of one.
LEAST_TO_DESCRIBE = 30  # samples, to say what the target is like
SOURCE_ROWS, AXIS_ROWS = 20_000, 1000
SOURCE_AXES, TARGET_AXES = 32, 16
# Robust standard deviations above the target's median: of a doubted sample's signs, on average,
# and of the distance of any sample that is beyond the sources' reach.
STRANGE, OUTLYING = 1.2, 3
LEAST_SPREADS = (0.7, 0.04, 0.05)  # of each sign, where most of the target is alike in it


class Cloud(Fitted):
    """Each class's mean, and the main axes along which samples lie from their means."""

    tensors = ("means", "axes", "scales", "reach")
    means: Tensor  # [K, D]; none if there is no such cloud
    axes: Tensor  # [D, A]
    scales: Tensor  # [A + 1]: along each axis, and off them
    reach: Tensor  # the distance that nearly all samples are within

    @classmethod
    def of(cls, x: Tensor, labels: Tensor, classes: int, axes: int, whole: bool = False) -> Self:
        """One half of the rows gives the shape and the other its size, as new samples would.

        Few rows lie further along their own axes than new ones do. A `whole` cloud holds them too.
        """
        own, other = slice(None, None, 2), slice(1, None, 2)
        sizes = labels[own].bincount(minlength=classes)[:, None]
        sums = x.new_zeros(classes, x.shape[1]).index_add_(0, labels[own], x[own])
        means = torch.where(sizes >= LEAST_FOR_A_MEAN, sums / sizes, x.mean(0))
        off = (x - means[labels])[own]
        main = torch.linalg.svd(off[:: len(off) // AXIS_ROWS + 1].double(), full_matrices=False).Vh
        cloud = cls(means=means, axes=main[: min(axes, len(off) // 5)].T, scales=1.0)
        spread = cloud.places(x[other], labels[other]).square().mean(0).sqrt()
        if whole:
            spread = spread.maximum(cloud.places(x[own], labels[own]).square().mean(0).sqrt())
        cloud.scales = spread + 0.05 * spread.max() + 1e-6
        rows = slice(None) if whole else other
        cloud.reach = cloud.places(x[rows], labels[rows]).norm(dim=1).quantile(0.99)
        return cloud

    def places(self, x: Tensor, labels: Tensor) -> Tensor:
        off = x - self.means[labels]
        along = off @ self.axes
        rest = (off - along @ self.axes.T).norm(dim=1, keepdim=True)
        return torch.cat([along, rest], dim=1) / self.scales


class Watch(Fitted):
    tensors = ("power", "shift", "usual", "spread", "seen")
    power: Tensor  # on the probabilities
    shift: Tensor  # of the whole target from the sources
    usual: Tensor  # the target's median of each sign of strangeness
    spread: Tensor  # and the spread around it
    seen: Tensor  # the samples that its cloud is from

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.sources, self.target = Cloud(), Cloud()

    @classmethod
    def of(cls, task: Task, values: NDArray[Any], p: NDArray[np.float32], accuracy: float) -> Self:
        """`values` are target samples in random order, and `p` the classifier's answers to them."""
        answers, x = torch.from_numpy(p), sketch(values)
        watch, labels = cls(power=_power(answers, accuracy)), answers.argmax(1)
        if values.ndim == 2 and values.dtype.kind == "f":
            rng, each = np.random.default_rng(0), SOURCE_ROWS // len(task.sources)
            sources = [source.sample(each, rng) for source in task.sources]
            rows = on_sphere(torch.cat([sketch(source.pool.taken()) for source in sources]))
            truth = torch.from_numpy(np.concatenate([source.truth for source in sources]))
            watch.sources = Cloud.of(rows, truth, task.classes, SOURCE_AXES)
            watch.shift = (on_sphere(x) - watch.sources.means[labels]).median(0).values
            watch.shift *= len(x) >= LEAST_TO_DESCRIBE
        signs = watch._signs(x, answers)
        watch.usual = signs.median(0).values
        spread = 1.48 * (signs - watch.usual).abs().median(0).values
        watch.spread = spread.maximum(torch.tensor(LEAST_SPREADS[: len(spread)]))
        if len(x) >= LEAST_TO_DESCRIBE:
            watch.target = Cloud.of(x, labels, task.classes, TARGET_AXES, whole=True)
            watch.seen = torch.tensor(len(x) // 2)
        return watch

    def calibrated(self, p: Tensor) -> Tensor:
        return _raised(p, self.power)

    def look(self, values: NDArray[Any], p: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Whether each sample is unfamiliar; and a row for each, whose sum `unlike` takes."""
        x, answers = sketch(values), torch.from_numpy(p)
        signs = (self._signs(x, answers) - self.usual) / self.spread
        doubted = answers.amax(1) < (1 + 1 / p.shape[1]) / 2
        strange = doubted & (signs.mean(1) > STRANGE)
        if len(self.sources.means):
            distances = self.sources.places(on_sphere(x), answers.argmax(1)).norm(dim=1)
            strange &= signs[:, 2] > 0.5  # a sample between two classes is doubted, but not far off
            strange |= (signs[:, 2] > OUTLYING) & (distances > 1.01 * self.sources.reach)
        if not len(self.target.means):
            return strange.numpy(), np.zeros((len(x), 2))
        places = self.target.places(x, answers.argmax(1))
        beyond = places.norm(dim=1) > self.target.reach
        return strange.numpy(), np.column_stack([np.ones(len(x)), beyond, places[:, :-1]])

    def unlike(self, tally: NDArray[np.float64]) -> bool:
        """Whether many samples are beyond the target's reach, or all lean one way."""
        samples, beyond, along = int(tally[0]), int(tally[1]), tally[2:]
        if not samples:
            return False
        seen = int(self.seen)
        many = beyond > samples / 4 and bdtrc(beyond - 1, samples, 0.02 + 2 / seen) < 1e-3
        lean, chance = np.square(along / samples).sum(), 1 / samples + 1 / seen
        return bool(many or (samples >= 20 and lean > 1 + (3 * len(along) + 8) * chance))

    def _signs(self, x: Tensor, p: Tensor) -> Tensor:
        """Doubt; and for vectors, the angle and the distance to the class in the sources."""
        confidence, labels = p.max(1)
        signs = [-confidence.logit(1e-4)]
        if len(self.sources.means):
            unit = on_sphere(x)
            signs.append(-nn.functional.cosine_similarity(unit, self.sources.means[labels]))
            signs.append((self.sources.places(unit - self.shift, labels).norm(dim=1) + 0.1).log())
        return torch.stack(signs, dim=1)


def _raised(p: Tensor, power: Tensor | float) -> Tensor:
    return (power * p.clamp_min(1e-30).log()).softmax(1)


def _power(p: Tensor, accuracy: float) -> float:
    """The one that brings the mean confidence to `accuracy`, or as near as is reasonable."""
    from scipy.optimize import brentq  # slow to import, and `crma predict` does without

    def excess(log_power: float) -> float:
        return float(_raised(p, np.exp(log_power)).amax(1).mean()) - accuracy

    least, most = -3, 1.5
    if excess(least) * excess(most) >= 0:
        return float(np.exp(least if excess(least) >= 0 else most))
    return float(np.exp(brentq(excess, least, most, xtol=1e-4)))
