"""The equations of Luo, Zhang, Lu and Yi (2021), and a few that other methods share.

Predictions have the shape [M, 2, B, K]: source, head of its pair, sample, class.
`p` holds probabilities and `log_p` their logarithms.
"""

from contextlib import nullcontext

import torch
from torch import Tensor

# Eq. 9 divides by zero when a pair agrees exactly and lambda is 0.
LEAST_DISCREPANCY = 1e-12
# Bounds the lift that sharpening gives to a class that a batch seems to lack.
LEAST_SHARE = 1e-4


def source_loss(log_p: Tensor, labels: Tensor) -> Tensor:
    """Eq. 1: each head's cross-entropy on its own source's `labels` [M, B], summed over heads.

    Heads that the sources share have all sources' samples, one source after another.
    """
    # Not `gather`, whose repeatable gradient on a GPU is a sort, and a copy from the host.
    given = labels.reshape(len(log_p), 1, -1, 1)
    true = given == torch.arange(log_p.shape[3], device=log_p.device)
    return -torch.where(true, log_p, 0).sum(3).mean(2).sum()


def discrepancy(p: Tensor, q: Tensor) -> Tensor:
    """Eq. 4: d(p, q), the mean over classes of |p - q|."""
    return (p - q).abs().mean(-1)


def pair_discrepancy(p: Tensor) -> Tensor:
    """L_intra^m of each sample, [M, B]: how far the two heads of each source disagree."""
    return discrepancy(*p.unbind(1))


def intra_loss(p: Tensor) -> Tensor:
    """Eq. 3: the pairs' discrepancies, summed over sources."""
    return pair_discrepancy(p).mean(1).sum()


def inter_loss(p: Tensor) -> Tensor:
    """Eq. 5: the discrepancy between the pairs' means (Eq. 6), summed over m < n."""
    means = p.mean(1)
    # The full square holds each m < n twice, and zeros on its diagonal.
    return discrepancy(means[:, None], means[None]).mean(2).sum() / 2


def authorities(discrepancies: Tensor, mean_discrepancy: Tensor, lambda_: float) -> Tensor:
    """Eq. 9: w_m of each sample, [M, B], from L_intra^m [M, B] and its running mean [M]."""
    return 1 / (discrepancies + lambda_ * mean_discrepancy[:, None]).clamp_min(LEAST_DISCREPANCY)


def log_pseudo_labels(log_p: Tensor, weights: Tensor) -> Tensor:
    """Eq. 8: log P, [B, K], where P is the pairs' means averaged with `weights` [M, B]."""
    head_shares = weights / (log_p.shape[1] * weights.sum(0))
    return torch.logsumexp(log_p + head_shares.log()[:, None, :, None], dim=(0, 1))


def beta(weights: Tensor, mean_discrepancy: Tensor) -> Tensor:
    """Eq. 11: the weight of each sample, [B], in self-training."""
    return mean_discrepancy.min() * weights.sum(0)


def sharpened(log_pseudo: Tensor, class_shares: Tensor) -> Tensor:
    """Not in the paper: log Q, where Q is proportional to P squared over each class's share.

    This is the target of deep embedded clustering (Xie, Girshick and Farhadi, 2016). Squaring
    moves a label towards its likeliest class, and dividing keeps any class from taking them all.
    """
    return (2 * log_pseudo - (class_shares + LEAST_SHARE).log()).log_softmax(-1)


def self_training_loss(log_p: Tensor, log_pseudo: Tensor, sample_weights: Tensor) -> Tensor:
    """Eq. 10 as printed: beta times KL(p || P), summed over heads and over classes."""
    divergence = (log_p.exp() * (log_p - log_pseudo)).sum((0, 1, 3))
    return (sample_weights * divergence).mean()


def entropy(log_p: Tensor) -> Tensor:
    return -(log_p.exp() * log_p).sum(-1)


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """From each row of `a` to each of `b`. Under bf16, the near ones would be rounding noise."""
    with nullcontext() if a.is_meta else torch.autocast(a.device.type, enabled=False):
        a, b = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (a, b))
        return (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T).clamp_min(0)


def as_shares(weights: Tensor) -> list[float]:
    exact = weights.cpu().double()
    return (exact / exact.sum()).tolist()
