"""The candidates for tables and embeddings, by name."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.auto.recipes import Recipes
from crma.data.task import Task
from crma.encoders import names
from crma.errors import CrmaError
from crma.fitting import Fitting
from crma.inputs import Features
from crma.nn.shallow import Names
from crma.options import CrmaOptions
from crma.progress import Reporter
from crma.training.inference import probabilities

UNADAPTED = {
    "linear": "a logistic regression",
    "kernel": "a kernel regression",
    "trees": "a forest of randomised trees",
    "names": "a match of each image to the class names",
}
ADAPTED = {
    "self-trained": "a kernel regression that learns its surest target labels",
    "self-trained-linear": "a logistic regression that learns its surest target labels",
    "smoothed": "a kernel regression that learns the labels of the target's neighbourhoods",
    "centred": "a kernel regression with each domain centred and scaled",
    "crma": "a network adapted by CRMA",
}
CRMA = CrmaOptions(warmup=0.4)
HASTE = 3  # in rehearsal a network gets so many times fewer steps, at so many times the rate


def rehearsal_rows(samples: int) -> tuple[int, int]:
    """The most to train on and to score. They grow with the data, since the best model may too."""
    rows = min(max(samples // 8, 2400), 24_000)
    return rows, rows // 4


def hasty(fitting: Fitting, samples: int) -> Fitting:
    steps, rate = fitting.settings.steps or 0, fitting.settings.learning_rate or 0
    steps = min(steps // HASTE + 1, rehearsal_rows(samples)[0] // 20)
    return fitting.using("crma", CRMA, steps=steps, learning_rate=min(HASTE * rate, 1))


class Candidates:
    """Fits candidates by name."""

    def __init__(self, fitting: Fitting, task: Task, zero_shot: Names | None) -> None:
        self.fitting, self.task, self.zero_shot = fitting, task, zero_shot
        self.recipes, self.earlier = Recipes(task, fitting.settings.seed), 0.0

    @property
    def costly(self) -> bool:
        """Whether the data is so large that a rehearsal takes long, and tells much."""
        samples, width = self.recipes.x.shape
        return rehearsal_rows(samples)[0] >= 10_000 and width * self.task.classes > 20_000

    def fit(
        self, name: str, reporter: Reporter | None = None, saved: Path | None = None
    ) -> nn.Module:
        if name == "crma":
            network, self.earlier = self.fitting.train(self.task, reporter, saved)
            return network.cpu()
        if name == "names" and self.zero_shot:
            return self.zero_shot
        return getattr(self.recipes, name.replace("-", "_"))

    def on_target(self, model: nn.Module) -> Tensor:
        return torch.from_numpy(probabilities(model, self.recipes.target.numpy()))

    def counts(self, model: nn.Module) -> Tensor:
        return self.on_target(model).argmax(1).bincount(minlength=self.task.classes)

    def tilt(self) -> NDArray[np.float64]:
        """How much more often a plain model finds each class in the target than in the sources."""
        model, classes = self.recipes.linear, self.task.classes
        there, here = (
            np.bincount(probabilities(model, x.numpy()).argmax(1), minlength=classes) / len(x)
            for x in (self.recipes.target, self.recipes.x[:: len(self.recipes.x) // 50_000 + 1])
        )
        return (there + 0.05 / classes) / (here + 0.05 / classes)


def from_names(fitting: Fitting, reporter: Reporter) -> Names | None:
    inputs = fitting.blueprint.inputs
    assert isinstance(inputs, Features) and inputs.scaling
    if len(inputs.uses) > 1 or "image" not in inputs.encoders:
        return None
    try:
        embedded = names.embed(inputs.encoders["image"], fitting.blueprint.classes)
    except CrmaError:
        reporter.say("The class names are not used, as the encoder could not read them.")
        return None
    return None if embedded is None else Names(**vars(inputs.scaling), names=embedded)
