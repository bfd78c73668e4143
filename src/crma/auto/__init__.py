"""The default method: rehearse a few candidates on the sources, and keep what works there."""

from pathlib import Path

from crma import ranks
from crma.auto import networks, vectors
from crma.auto.ablation import with_estimate
from crma.auto.outcome import Outcome
from crma.auto.vectors import unadapted
from crma.blueprint import ADAPTER
from crma.data.task import Task
from crma.fitting import Fitting
from crma.progress import Reporter

__all__ = ["Outcome", "train", "unadapted", "with_estimate", "work"]


def train(fitting: Fitting, task: Task, reporter: Reporter, saved: Path | None) -> Outcome | None:
    """A blend is fitted by the first rank alone, and the others get None."""
    if not _blends(fitting):
        return networks.train(fitting, task, reporter, saved)
    if ranks.rank():
        return None
    with ranks.alone():
        return vectors.train(fitting, task, reporter, saved)


def work(fitting: Fitting, sizes: list[int]) -> tuple[Fitting, float, float]:
    """Roughly what a run takes: a network's training, so many times, and other operations."""
    return vectors.work(fitting, sizes) if _blends(fitting) else networks.work(fitting)


def _blends(fitting: Fitting) -> bool:
    return fitting.blueprint.architecture.name == ADAPTER
