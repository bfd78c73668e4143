"""What a network's training looked like, in a few dozen points for each curve."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crma import files
from crma.methods.base import Classifier

POINTS = 60


class Probe(NamedTuple):
    """How the model labelled a few fixed samples after one step."""

    step: int
    skill: float  # Cohen's kappa, on the source samples
    sources: list[int]  # how many of them got each label
    target: list[int]  # the same for the target's; empty if it is not watched


@dataclass
class History:
    steps: int
    # By update, then by the last step of a stretch: its losses' sum, and their number.
    sums: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    authority: list[tuple[int, list[float]]] = field(default_factory=list)  # its mean so far
    shares: list[tuple[int, list[float]]] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._stretch = -(-self.steps // POINTS)
        self._waiting: list[tuple[int, str, Tensor]] = []

    def add(self, done: int, losses: dict[str, Tensor], method: Classifier) -> None:
        """Note a step. The device is waited for only at the end of a stretch."""
        end = min(done + -done % self._stretch, self.steps)
        self._waiting += [(end, name, loss) for name, loss in losses.items()]
        if done == end:
            self._collect()
            for curve, now in (
                (self.authority, method.authority()),
                (self.shares, method.shares()),
            ):
                curve += [(done, now)] if now else []

    def _collect(self) -> None:
        for end, name, loss in self._waiting:
            total = self.sums.setdefault(name, {}).setdefault(str(end), [0, 0])
            total[:] = total[0] + float(loss.nan_to_num()), total[1] + 1
        self._waiting.clear()

    def curves(self) -> dict[str, Any]:
        self._collect()
        losses = {
            name: [(int(end), total / times) for end, (total, times) in sums.items()]
            for name, sums in self.sums.items()
        }
        return {
            "steps": self.steps,
            "losses": losses,
            "authority": self.authority,
            "shares": self.shares,
        }

    def saved(self) -> Tensor:
        self._collect()
        content = files.json_bytes([self.sums, self.authority, self.shares, *self.probes])
        return torch.frombuffer(bytearray(content), dtype=torch.uint8)

    def restore(self, saved: Tensor) -> None:
        self.sums, self.authority, self.shares, *probes = json.loads(saved.numpy().tobytes())
        self.probes = [Probe(*probe) for probe in probes]
