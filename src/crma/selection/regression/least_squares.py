"""Ridge regression, with its penalty chosen by generalised cross-validation."""

import torch
from torch import Tensor

PENALTIES = torch.logspace(-7, 3, 31, dtype=torch.float64)  # times the mean eigenvalue
OVERCOUNT = 1.4  # of the degrees of freedom, against the criterion's overfitting (Kim and Gu, 2004)
MOST_UNKNOWNS = 3000  # Where both rows and columns are more, fewer rows are used.


def fit(x: Tensor, y: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """Return the `weight` and `bias`. The `weights` add up to the independent samples."""
    if min(x.shape) > MOST_UNKNOWNS:
        x, y, weights = (each[:: len(x) // MOST_UNKNOWNS + 1] for each in (x, y, weights))
    n_samples, roots = weights.sum(), weights.sqrt()
    centre, mean = weights @ x / n_samples, weights @ y / n_samples
    rows, goals = (x - centre).mul_(roots[:, None]), ((y - mean) * roots).double()
    is_wide = rows.shape[1] > len(rows)
    # Spectra need their smallest directions, which single precision would lose.
    gram = sum(
        part.double().T @ part.double() for part in (rows.T if is_wide else rows).split(4096)
    )
    values, vectors = torch.linalg.eigh(gram)
    values = values.clamp_min(0) + 1e-12
    if is_wide:
        along = vectors.T @ goals
    else:
        products = sum(
            a.double().T @ b for a, b in zip(rows.split(4096), goals.split(4096), strict=True)
        )
        along = vectors.T @ products / values.sqrt()
    penalties = values.mean() * PENALTIES[:, None] + 1e-9
    kept = values / (values + penalties)
    unexplained = (goals @ goals - (along**2 * kept * (2 - kept)).sum(1)).clamp_min(1e-12)
    freedom = (n_samples - 1 - OVERCOUNT * kept.sum(1)).clamp_min(0)
    criterion = (unexplained / freedom**2).flip(0)  # A tie goes to the largest penalty.
    shrunk = along / (values + penalties.flip(0)[criterion.argmin()])
    weight = rows.double().T @ (vectors @ shrunk) if is_wide else vectors @ (shrunk * values.sqrt())
    return {"weight": weight.float(), "bias": (mean - centre.double() @ weight).float()}
