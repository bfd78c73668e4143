"""What a network's training looked like, in a few dozen points for each curve."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crma import files
from crma.methods.base import Classifier

POINTS = 60  # of each curve, which is enough to plot it


class Probe(NamedTuple):
    """How the model labelled a few fixed samples after one step."""

    step: int
    skill: float  # Cohen's kappa, on the source samples
    sources: list[int]  # how many of them got each label
    target: list[int]  # the same for the target's; empty if it is not watched


@dataclass
class History:
    steps: int
    # The sum and the count of the losses, by update and then by the last step of an interval.
    sums: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    authority: list[tuple[int, list[float]]] = field(default_factory=list)  # its mean so far
    shares: list[tuple[int, list[float]]] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._interval = -(-self.steps // POINTS)
        self._pending: list[tuple[int, str, Tensor]] = []

    def add(self, done: int, losses: dict[str, Tensor], method: Classifier) -> None:
        """Record a step. This waits for the device only at the end of an interval."""
        end = min(done + -done % self._interval, self.steps)
        self._pending += [(end, name, loss) for name, loss in losses.items()]
        if done == end:
            self._collect()
            if authority := method.authority():
                self.authority.append((done, authority))
            if shares := method.shares():
                self.shares.append((done, shares))

    def _collect(self) -> None:
        for end, name, loss in self._pending:
            total = self.sums.setdefault(name, {}).setdefault(str(end), [0, 0])
            total[:] = total[0] + float(loss.nan_to_num()), total[1] + 1
        self._pending.clear()

    def curves(self) -> dict[str, Any]:
        self._collect()
        losses = {
            name: [(int(end), total / count) for end, (total, count) in sums.items()]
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
