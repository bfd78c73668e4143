"""Training one method's network on one task."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from crma.blueprint import Blueprint
from crma.data.batches import Batches
from crma.data.task import Task
from crma.inputs import Features, Pixels
from crma.methods import Method
from crma.options import Options
from crma.progress import Reporter
from crma.settings import Settings
from crma.training import devices, loop
from crma.training.monitor import CollapseMonitor
from crma.training.trainer import Trainer

WIDEST_TARGET = 4  # times the batch size


@dataclass(frozen=True)
class Fitting:
    blueprint: Blueprint
    settings: Settings  # with nothing left open
    device: torch.device
    extractor: torch.nn.Module | None = None

    def using(self, method: str, options: Options, **changes: Any) -> Self:
        settings = replace(self.settings, method=method, method_options=options, **changes)
        return replace(self, settings=settings)

    def set_up(self, task: Task) -> tuple[Trainer, Batches]:
        settings = self.settings
        assert settings.steps and settings.batch_size and settings.learning_rate
        method = self.blueprint.network(
            settings.method,
            settings.method_options,
            task.counts().tolist(),
            settings.pretrained and settings.finetune,
            self.extractor,
        ).to(self.device)
        method.freeze_batch_norm(settings.frozen_batch_norm or 0)
        images = isinstance(self.blueprint.inputs, Pixels)
        times = min(len(task.sources), WIDEST_TARGET) if method.own_views else 1
        batches = Batches(
            [source.pool for source in task.sources],
            [source.labels for source in task.sources],
            task.padded_target() if method.sees_target else None,
            size=settings.batch_size,
            target_size=settings.batch_size * times,
            seed=settings.seed,
            augmented=settings.augment and images and not method.own_views,
            device=self.device,
        )
        cosine = settings.schedule != "constant"
        rate, graphs = settings.learning_rate, settings.graphs
        return Trainer(method, settings.steps, rate, cosine, self.in_bf16(), graphs), batches

    def in_bf16(self) -> bool:
        if isinstance(self.blueprint.inputs, Features):  # too small to gain
            return False
        if self.settings.precision:
            return self.settings.precision == "bf16"
        expected = self.device.type == "cuda" or self.extractor is None  # by a user's own module
        return expected and devices.has_bf16(self.device)

    def train(
        self, task: Task, reporter: Reporter | None = None, saved: Path | None = None
    ) -> tuple[Method, float]:
        """The trained method, and the seconds that earlier attempts left in `saved`."""
        with (
            devices.enough_memory(),
            devices.repeatable(self.device, self.settings.seed),
            torch.enable_grad(),
        ):
            trainer, batches = self.set_up(task)
            monitor = CollapseMonitor(trainer, task, batches.size, not self.settings.full_length)
            earlier = loop.train(trainer, batches, monitor, reporter or Reporter(quiet=True), saved)
        return trainer.method, earlier
