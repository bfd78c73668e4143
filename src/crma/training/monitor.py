"""Watching a network for collapse while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from crma import ranks
from crma.data.adaptation import LEAST_TARGET, AdaptationData
from crma.data.batches import as_inputs
from crma.nn.norm import batch_norms
from crma.tasks import collapse
from crma.tasks.collapse import Collapse
from crma.training.history import Probe
from crma.training.trainer import Trainer

SAMPLES_FOR_A_CLASS, LEAST_SAMPLES, MOST_SAMPLES = 10, 128, 2000  # of each side, in a probe
LEAST_GAP = 25  # steps between probes. Before the first, a model's labels are mostly noise.
SOURCE_SAMPLES_BETWEEN = 12  # trained on for each probed sample, so probes take about 3% of a run
GAP_GROWTH = 0.05  # of the steps so far, so that a long run has a few hundred probes at most
# An earlier model's labels count as evidence only if it had learnt the sources: Cohen's kappa
# must be this high, and at least this part of the run's best.
LEAST_SKILL, PART_OF_BEST_SKILL = 0.2, 0.6
# Steps for which a collapse must last to end the run. A network that has not learnt yet looks
# collapsed too, so it gets longer.
PATIENCE, PATIENCE_BEFORE_LEARNING = 300, 2000


class CollapseMonitor:
    """Labels the same few source and target samples now and then, and compares the counts.

    It changes neither the model nor the random state. Its probes are kept in the trainer's
    history, so that a resumed run decides as an unbroken one does.
    """

    def __init__(
        self, trainer: Trainer, data: AdaptationData, batch_size: int, stops: bool = True
    ) -> None:
        """`batch_size` is for each source. Unless it `stops`, the monitor only reports."""
        self.trainer, self.stops = trainer, stops
        self.batch_size = batch_size * len(data.sources)
        self.source_counts = data.class_counts().sum(0)
        size = min(max(SAMPLES_FOR_A_CLASS * data.n_classes, LEAST_SAMPLES), MOST_SAMPLES)
        rng, per_source = np.random.default_rng(0), -(-size // len(data.sources))
        drawn = [s.subset(rng.permutation(s.rows)[:per_source]) for s in data.sources]
        order = rng.permutation(sum(map(len, drawn)))
        self.sources = np.concatenate([source.x for source in drawn])[order]
        self.truth = np.concatenate([source.y for source in drawn])[order]
        watched = trainer.method.sees_target and len(data.target) >= LEAST_TARGET
        self.target = data.target.random_values(size, rng) if watched else None
        self.gap = max(LEAST_GAP, SOURCE_SAMPLES_BETWEEN * 2 * size // self.batch_size)

    def after_step(self) -> None:
        """Take a probe, if one is due."""
        trainer, probes = self.trainer, self.trainer.history.probes
        last = probes[-1].step if probes else 0
        due = last + max(self.gap, int(GAP_GROWTH * last)) if probes else LEAST_GAP
        if trainer.done >= due or trainer.done == trainer.steps:
            probes.append(Probe(*ranks.broadcast(self._probe())))

    def finish(self) -> Collapse | None:
        """Return the collapse of the finished model, which is in evaluation mode."""
        trainer, probes = self.trainer, self.trainer.history.probes
        probes[-1] = probes[-1]._replace(target=ranks.broadcast(self._target_counts()))
        collapsed = self._collapse(-1)
        stopped = trainer.done < trainer.steps
        return replace(collapsed, stopped_at=trainer.done) if collapsed and stopped else collapsed

    def _collapse(self, index: int) -> Collapse | None:
        probes = self.trainer.history.probes
        latest, earlier = probes[index], probes[:index]
        truth = self._counts(self.truth)
        collapsed = collapse.between(
            np.array(latest.sources), truth, truth, evidence="source labels"
        )
        if collapsed or self.target is None:
            return collapsed
        min_skill = max(LEAST_SKILL, PART_OF_BEST_SKILL * max(p.skill for p in (*earlier, latest)))
        after = np.array(latest.target)
        comparisons = (
            collapse.between(after, np.array(probe.target), self.source_counts)
            for probe in earlier
            if probe.skill >= min_skill
        )
        return next(filter(None, comparisons), None)

    def should_stop(self) -> bool:
        """Return whether this step's probe shows a collapse that has lasted too long to pass."""
        trainer, probes = self.trainer, self.trainer.history.probes
        if not (self.stops and probes and probes[-1].step == trainer.done):
            return False
        # An early stage may leave the modules that predict untrained, so only the last counts.
        since = trainer.starts[-1]
        learnt = any(probe.skill >= LEAST_SKILL for probe in probes)
        for index in reversed(range(len(probes))):
            if probes[index].step <= since or not self._collapse(index):
                return False
            if trainer.done - probes[index].step >= (
                PATIENCE if learnt else PATIENCE_BEFORE_LEARNING
            ):
                return True
        return False

    def _probe(self) -> Probe:
        labels = self._labels(self.sources)
        predicted, true = self._counts(labels), self._counts(self.truth)
        chance = predicted @ true / len(labels) ** 2
        kappa = ((labels == self.truth).mean() - chance) / max(1 - chance, 1e-6)
        return Probe(self.trainer.done, float(kappa), predicted.tolist(), self._target_counts())

    def _target_counts(self) -> list[int]:
        return [] if self.target is None else self._counts(self._labels(self.target)).tolist()

    @torch.no_grad()
    def _labels(self, values: NDArray[Any]) -> NDArray[np.int64]:
        trainer = self.trainer
        parts = torch.from_numpy(values).tensor_split(max(len(values) // self.batch_size, 1))
        with _predicting_by_batch_statistics(trainer.method), trainer.precision():
            labels = [trainer.method(as_inputs(x.to(trainer.device))).argmax(1) for x in parts]
        return torch.cat(labels).cpu().numpy()

    def _counts(self, labels: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.bincount(labels, minlength=len(self.source_counts))


@contextmanager
def _predicting_by_batch_statistics(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, except that batch norm goes on as in training, without keeping track.

    The running statistics mix the domains until training ends, and suit none of them.
    """
    modes = {module: module.training for module in model.modules()}
    tracked = {norm: norm.track_running_stats for norm in batch_norms(model) if norm.training}
    model.eval()
    for norm in tracked:
        norm.training, norm.track_running_stats = True, False
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for norm, tracks in tracked.items():
            norm.track_running_stats = tracks
