"""The one loop: steps, progress and checkpoints, for any method."""

import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from crma import ranks
from crma.data.batches import Batches
from crma.errors import CrmaError
from crma.nn.norm import estimate_statistics
from crma.progress import Reporter
from crma.training import checkpoint, devices
from crma.training.monitor import CollapseMonitor
from crma.training.trainer import Trainer

STATISTICS_SAMPLES = 2048  # that batch norm's final statistics are taken from, at most


def checkpoint_gap(seconds_to_save: float) -> float:
    """Return the seconds until the next checkpoint, so that saving takes at most 5% of the time."""
    return max(5, 20 * seconds_to_save)


def train(
    trainer: Trainer,
    batches: Batches,
    monitor: CollapseMonitor | None,
    reporter: Reporter,
    path: Path | None,
) -> None:
    """Train, resuming from the checkpoint at `path` if it exists, and finish in evaluation mode.

    Training goes on to the last step, unless the monitor gives up on a collapsed model.
    """
    method, earlier_seconds = trainer.method.train(), 0.0
    if content := ranks.broadcast_bytes(path.read_bytes() if path and path.exists() else b""):
        earlier_seconds = checkpoint.restore(content, path, trainer)
        reporter.info(f"Resuming at step {trainer.done:,} of {trainer.steps:,}.")
    elif ranks.world_size() > 1:
        state = safetensors.torch.save(checkpoint.portable(method.state_dict()))
        method.load_state_dict(safetensors.torch.load(ranks.broadcast_bytes(state)))
    # glibc gives freed tensors back to the system, and pays page faults for them at each step,
    # until it has once freed a block larger than they are. It learns sizes of up to 32 MiB.
    torch.empty(31 << 20, dtype=torch.uint8)
    start = time.monotonic()
    due = start + checkpoint_gap(0)
    stream = batches.starting_at(trainer.done)
    with reporter.task("Training", trainer.steps, trainer.done) as advance:
        while trainer.done < trainer.steps and not (monitor and monitor.should_stop()):
            if ranks.world_size() > 1:  # each rank has draws of its own, which need no saving
                key = np.random.SeedSequence([batches.seed, ranks.rank(), trainer.done])
                devices.seed(trainer.device, int(key.generate_state(1)[0]))
            losses = trainer.step(next(stream))
            trainer.history.add(trainer.done, losses, method)
            if monitor:
                monitor.after_step()
            advance(1)
            if (now := time.monotonic()) >= due:
                _must_be_finite(trainer)
                if path:
                    checkpoint.save(path, trainer, earlier_seconds + now - start)
                due = time.monotonic() + checkpoint_gap(time.monotonic() - now)
    if trainer.done < trainer.steps:
        reporter.info(f"The model has collapsed, so training stops at step {trainer.done:,}.")
    # The running statistics mix the domains, and no domain was normalised by that mixture.
    estimate_statistics(method, batches.unaugmented(STATISTICS_SAMPLES))
    _must_be_finite(trainer)
    method.eval().curves = trainer.history.curves()
    method.collapse = monitor.finish() if monitor else None
    method.resumed_seconds = earlier_seconds


def _must_be_finite(trainer: Trainer) -> None:
    if not torch.stack([t.isfinite().all() for t in trainer.method.state_dict().values()]).all():
        raise CrmaError(
            f"Training diverged by step {trainer.done:,}: the weights are no longer numbers. "
            "Lower --learning-rate, or any loss weight that you raised."
        )
