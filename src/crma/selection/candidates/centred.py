"""A candidate for sites that each add an offset and a gain.

It does harm where the class shares differ, since those move a domain's mean too.
"""

from torch import Tensor

from crma.nn.shallow import Kernel
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, spread
from crma.selection.candidates.ridge import RidgeStatistics
from crma.selection.candidates.self_training import many_target_rows, self_trained


class CentredKernel(Candidate):
    description = "a self-trained kernel regression with each domain centred and scaled"
    uses_target = removes_offset = is_thread_safe = True

    def fit(self, data: PooledData) -> Kernel:
        return centred_kernel(data, data.centred_ridge)


def centred_kernel(
    data: PooledData, sources: RidgeStatistics, stress: Tensor | float = 1
) -> Kernel:
    """`sources` must have been centred with the same `stress`."""
    centre, scale = data.target.mean(0), spread(data.target) / stress
    model = self_trained(data, sources, (many_target_rows(data) - centre) / scale)
    model.centre, model.scale = centre, scale
    return model
