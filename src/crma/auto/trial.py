"""Rehearsing the candidates for tables and embeddings."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.auto import blending
from crma.auto.blending import Shift
from crma.auto.candidates import UNADAPTED, Candidates, hasty
from crma.auto.rehearsals import Rehearsal
from crma.methods.blend import sharpened
from crma.progress import Reporter
from crma.training.inference import probabilities
from crma.trust.estimate import Check, expected

Answers = NDArray[np.float32]  # probabilities, [N, K]
HOPELESS = 0.1  # behind the best in a costly first rehearsal, to be left out of the others


class Trial:
    """Every candidate's answers in every rehearsal, and what follows from them."""

    def __init__(
        self, whole: Candidates, planned: list[Rehearsal], tried: list[str], reporter: Reporter
    ) -> None:
        self.planned, self.balanced = planned, whole.fitting.settings.metric == "balanced"
        quick = hasty(whole.fitting, len(whole.recipes.x))
        raw: dict[str, list[Tensor]] = {name: [] for name in tried}
        self.shares = []
        self.dropped: dict[str, float] = {}  # with their scores in the first rehearsal
        with reporter.task("Rehearsing", len(planned) * len(tried), counts=False) as advance:
            for rehearsal in planned:
                candidates = Candidates(quick, rehearsal.task, whole.zero_shot)
                self.shares.append(candidates.recipes.shares())
                for name in raw:
                    p = probabilities(candidates.fit(name), rehearsal.hidden.pool.taken())
                    raw[name].append(torch.from_numpy(p))
                    advance(1)
                if whole.costly and rehearsal is planned[0]:
                    first = {n: rehearsal.score(raw[n][0].numpy(), self.balanced) for n in raw}
                    least = max(first.values()) - HOPELESS
                    self.dropped = {n: s for n, s in first.items() if s < least and n != "kernel"}
                    raw = {name: own for name, own in raw.items() if name not in self.dropped}
                    advance(len(self.dropped) * (len(planned) - 1))
        tried = list(raw)
        self.powers = {
            n: blending.power(raw[n], planned, self.balanced) if planned else 1.0 for n in tried
        }
        self.answers = {n: [sharpened(p, self.powers[n]).numpy() for p in raw[n]] for n in tried}

    def scores(self, name: str) -> list[float]:
        if name in self.dropped:
            return [self.dropped[name]]
        each = zip(self.planned, self.answers[name], strict=True)
        return [rehearsal.score(p, self.balanced) for rehearsal, p in each]

    def weights(self, among: list[str], leads: dict[str, float]) -> dict[str, float]:
        """`leads` are what the target itself says for some candidates, in log odds."""
        if not self.planned:
            among = [name for name in among if name in UNADAPTED and name != "names"] or among
            return dict.fromkeys(among, 1 / len(among))
        merits = np.array([self._promise(self.answers[name]) for name in among])
        options = [
            {name: float(w) for name, w in zip(among, weights, strict=True) if w}
            for weights in blending.weights(merits, [leads.get(n, 0) for n in among], self.planned)
        ]
        found = [blending.mean(self._promise(self._blended(w)), self.planned) for w in options]
        enough = max(found) - blending.noise(self.planned)
        return next(w for w, merit in zip(options, found, strict=True) if merit >= enough)

    def _blended(self, weights: dict[str, float]) -> list[Answers]:
        each = zip(*([w * p for p in self.answers[n]] for n, w in weights.items()), strict=True)
        return [np.sum(parts, axis=0) for parts in each]

    def ranked(
        self, weights: dict[str, float], shifts: dict[Shift, float]
    ) -> dict[Shift, list[Answers]]:
        """The ways to set class shares, best first, with the blend's answers under each."""
        if not self.planned:
            return {(0, 0): []}
        answers: dict[Shift, list[Answers]] = {shift: [] for shift in shifts}
        for at, blended in enumerate(self._blended(weights)):
            p, rehearsal = torch.from_numpy(blended), self.planned[at]
            for shift in shifts:
                seen = p[: len(rehearsal.task.target.rows)]
                factors = blending.class_factors(seen, self.shares[at], shift)
                answers[shift].append(nn.functional.normalize(p * factors, p=1).numpy())
        merits = {s: blending.mean(self._merits(answers[s]), self.planned) for s in shifts}
        return {s: answers[s] for s in sorted(shifts, key=lambda s: -merits[s] - shifts[s])}

    def checks(self, weights: dict[str, float], answers: list[Answers]) -> list[Check]:
        """The signal is the confidence before class shares are set, since that would inflate it."""
        each = zip(self.planned, self._blended(weights), answers, strict=True)
        return [
            rehearsal.check(p, expected(plain, p.argmax(1), self.balanced), self.balanced)
            for rehearsal, plain, p in each
        ]

    def _promise(self, answers: list[Answers]) -> list[float]:
        """Merits before class shares are set. For a balanced score, those are evened."""
        return self._merits([p / p.mean(0) for p in answers] if self.balanced else answers)

    def _merits(self, answers: list[Answers]) -> list[float]:
        each = zip(self.planned, answers, strict=True)
        return [rehearsal.merit(p, self.balanced) for rehearsal, p in each]
