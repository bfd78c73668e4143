"""Temperature scaling, which makes probabilities more or less confident and keeps their order."""

from torch import Tensor

LEAST_PROBABILITY = 1e-30  # keeps the logarithm finite


def temperature_scaled(
    probabilities: Tensor, inverse_temperature: Tensor | float, smoothing: float = 0
) -> Tensor:
    """`smoothing` is first spread over the classes, since no temperature can move a zero."""
    smoothed = probabilities + smoothing / probabilities.shape[-1]
    return (inverse_temperature * smoothed.clamp_min(LEAST_PROBABILITY).log()).softmax(-1)
