"""A candidate for sites that each add an offset and a gain.

It does harm where the class shares differ, since those move a domain's mean too.
"""

from crma.nn.shallow import Kernel
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, spread
from crma.selection.candidates.self_training import many_target_rows, self_trained


class CentredKernel(Candidate):
    description = "a self-trained kernel regression with each domain centred and scaled"
    uses_target = removes_offset = is_thread_safe = True

    def fit(self, data: PooledData) -> Kernel:
        centre, scale = data.target.mean(0), spread(data.target)
        model = self_trained(data, data.centred_ridge, (many_target_rows(data) - centre) / scale)
        model.centre, model.scale = centre, scale
        return model
