"""Predicting a site's offset from its mean prediction, which is known as a contextual effect.

Where the houses are larger, the land is often dearer too. A model that is fitted to single samples
then falls short at the best sites and overshoots at the worst, and the folds show by how much.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from crma.diagnostics.intervals import HeldOut

# The offset is a slope times the site's lead. The slope's prior is a standard normal, cut off
# at -1, where the lead is wholly undone.
SLOPES = np.linspace(-1, 3, 161)
LEAST_SCATTER = 0.03  # of the offsets around the trend, in standard deviations of the outcome
LEAST_OFFSET = 0.02  # in the same unit. A smaller one is not worth explaining.
LEAST_SITES = 3  # Two folds mirror each other, so they always lie on a line.


def fit(
    folds: Sequence[HeldOut], leads: Sequence[float], target_lead: float
) -> tuple[float, list[HeldOut]]:
    """Return the target's offset, and the folds, each moved by what the others predict for it.

    A site's lead is its mean prediction minus the mean outcome that the model learnt from.
    """
    sites = {
        index: (lead, float(fold.residuals.mean()))
        for index, (fold, lead) in enumerate(zip(folds, leads, strict=True))
        if fold.whole_source
    }
    offset = _offset([*sites.values()], target_lead) if len(sites) >= LEAST_SITES else 0
    if not offset:
        return 0, [*folds]
    moved = [*folds]
    for index, (lead, _) in sites.items():
        others = [site for other, site in sites.items() if other != index]
        step = torch.tensor([_offset(others, lead), 0])
        moved[index] = replace(folds[index], outputs=folds[index].outputs + step)
    return offset, moved


def _offset(sites: Sequence[tuple[float, float]], lead: float) -> float:
    """Return the posterior mean, with the unknown scatter around the trend integrated out."""
    leads, offsets = np.transpose(sites)
    scatter = ((offsets - SLOPES[:, None] * leads) ** 2).mean(1) + LEAST_SCATTER**2
    posterior = np.exp(-(SLOPES**2) / 2) * scatter ** (-len(sites) / 2)
    reach = np.abs(leads).max()  # The trend is not followed beyond the folds.
    offset = float(np.average(SLOPES, weights=posterior) * np.clip(lead, -reach, reach))
    return offset if abs(offset) >= LEAST_OFFSET else 0
