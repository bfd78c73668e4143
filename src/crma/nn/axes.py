"""The directions in which rows vary most."""

import torch
from torch import Tensor


def principal_subspace(
    x: Tensor, n_axes: int, generator: torch.Generator, rounds: int = 3
) -> Tensor:
    """Return orthonormal axes [D, n_axes] for centred rows, by power iteration."""
    axes = torch.randn(x.shape[1], n_axes, generator=generator)
    for _ in range(rounds):
        axes = torch.linalg.qr(x.T @ (x @ axes)).Q
    return axes
