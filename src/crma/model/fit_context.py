"""What fitting a model needs besides its data, and training one network with it."""

from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from crma.config.options import Options
from crma.config.registry import METRICS
from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.batches import Batches
from crma.methods import Method
from crma.modalities import Preprocessor
from crma.model.spec import MemberSpec, ModelSpec
from crma.progress import Reporter
from crma.tasks.metrics import Metric
from crma.training import devices, loop
from crma.training.monitor import CollapseMonitor
from crma.training.trainer import Trainer

WIDEST_TARGET = 4  # times the batch size, for a method that takes as much target as source


@dataclass(frozen=True)
class FitContext:
    spec: ModelSpec
    settings: Settings  # with nothing left open
    device: torch.device
    extractor: torch.nn.Module | None = None  # the user's own
    reporter: Reporter = field(default_factory=partial(Reporter, quiet=True))
    checkpoint: Path | None = None  # where training saves its state, and resumes from
    last_ensemble: dict[Hashable, Any] | None = None  # if given, it is kept here for the next run

    @property
    def preprocessor(self) -> Preprocessor:
        return self.spec.preprocessor

    @property
    def metric(self) -> Metric:
        metric = METRICS[self.settings.metric or self.spec.task.default_metric]()
        metric.positive = self.spec.task.positive_index
        return metric

    def with_settings(self, **changes: Any) -> Self:
        return replace(self, settings=replace(self.settings, **changes))

    def with_method(self, method: str, options: Options) -> Self:
        return self.with_settings(method=method, method_options=options)

    def for_trial(self, **changes: Any) -> Self:
        """Return a context for a model that is thrown away, with no progress or checkpoints."""
        quiet = replace(self, reporter=Reporter(quiet=True), checkpoint=None)
        return quiet.with_settings(**changes)

    def member_spec(self, data: AdaptationData) -> MemberSpec:
        """Return how to rebuild the network that `train` gives for `data`."""
        options = asdict(self.settings.method_options)
        return MemberSpec(self.settings.method, options, data.class_counts().tolist())

    def in_bf16(self) -> bool:
        if not self.preprocessor.trains_in_bf16:
            return False
        if self.settings.precision:
            return self.settings.precision == "bf16"
        # On a CPU, a user's own module may not expect it.
        return (self.device.type == "cuda" or self.extractor is None) and devices.has_bf16(
            self.device
        )

    def set_up(self, data: AdaptationData) -> tuple[Trainer, Batches]:
        settings = self.settings
        assert settings.steps and settings.batch_size and settings.learning_rate
        method = self.spec.build_method(
            settings.method,
            settings.method_options,
            data.class_counts().tolist(),
            extractor=self.extractor,
            pretrained=settings.fine_tunes,
        ).to(self.device)
        method.freeze_batch_norm(settings.frozen_batch_norm or 0)
        target_factor = min(len(data.sources), WIDEST_TARGET) if method.augments_itself else 1
        batches = Batches(
            data.sources,
            data.padded_target() if method.sees_target else None,
            size=settings.batch_size,
            target_size=settings.batch_size * target_factor,
            seed=settings.seed,
            augmented=settings.augment
            and not self.spec.regression  # Size or brightness may be just what is predicted.
            and self.preprocessor.is_augmented
            and not method.augments_itself,
            device=self.device,
        )
        trainer = Trainer(
            method,
            settings.steps,
            settings.learning_rate,
            cosine=settings.schedule != "constant",
            bf16=self.in_bf16(),
            graphs=settings.graphs,
        )
        return trainer, batches

    def train(
        self, data: AdaptationData, initialise: Callable[[Method], None] | None = None
    ) -> Method:
        with (
            devices.explain_out_of_memory(),
            devices.deterministic(self.device, self.settings.seed),
            torch.enable_grad(),
        ):
            trainer, batches = self.set_up(data)
            if initialise:
                initialise(trainer.method)
            monitor, stops = None, not self.settings.full_length
            if not self.spec.regression:
                monitor = CollapseMonitor(trainer, data, batches.size, stops)
            loop.train(trainer, batches, monitor, self.reporter, self.checkpoint)
        return trainer.method
