"""The candidate for sites that each add an offset and a gain."""

from torch import Tensor

from crma.nn.shallow import Kernel
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData
from crma.selection.candidates.ridge import misfit

VARIANCE_PRIOR = 0.3  # draws a column's variance towards 1, so that a near constant stays small
# Of the centred model's misfit to the plain one's. Between the two, the target says nothing.
# Beyond them, each unit is worth so many log odds, as chosen on the tables of docs/benchmarks.md.
CLEAR_GAIN, GAIN_SLOPE = 0.85, 12
CLEAR_LOSS, LOSS_SLOPE = 1.1, 5


class Centred(Candidate):
    """It does harm where the class shares differ, since those move a domain's mean too."""

    description = "a kernel regression with each domain centred and scaled"
    uses_target = True
    removes_offset = True

    def fit(self, data: PooledData) -> Kernel:
        ridge = data.empty_ridge
        by_source = (each.split(data.sizes) for each in (data.x, data.y, data.sample_weight))
        for x, y, weights in zip(*by_source, strict=True):
            ridge = ridge.plus(x, y, weights, centre=x.mean(0), scale=_spread(x))
        model = ridge.solve()
        model.centre, model.scale = data.target.mean(0), _spread(data.target)
        return model

    def prior_log_odds(self, data: PooledData) -> float:
        """Centring moves an offset target towards the classes, and a skewed one away from them."""
        centred = data.fit(self)
        assert isinstance(centred, Kernel)
        ratio = misfit(centred, data.target) / (misfit(data.kernel, data.target) + 1e-9)
        gain, loss = max(CLEAR_GAIN - ratio, 0), min(max(ratio - CLEAR_LOSS, 0), 1)
        return GAIN_SLOPE * gain - LOSS_SLOPE * loss


def _spread(x: Tensor) -> Tensor:
    return ((x.var(0, correction=0) + VARIANCE_PRIOR) / (1 + VARIANCE_PRIOR)).sqrt()
