"""Candidates for the features of signals, of which a few may hold nearly all that matters."""

from torch import Tensor
from torch.nn import functional

from crma.modalities.signal import FeaturePreprocessor
from crma.modalities.signal.selection import relevance
from crma.nn.shallow import Kernel
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.centred import centred_kernel
from crma.selection.candidates.pooled import PooledData


class RelevantKernel(Candidate):
    description = "a kernel regression that stresses the most telling features"
    is_thread_safe = True

    def applies(self, data: PooledData) -> bool:
        return isinstance(self.context.preprocessor, FeaturePreprocessor)

    def fit(self, data: PooledData) -> Kernel:
        data = data.sample
        scale = 1 / _relevance(data)
        model = data.empty_ridge.plus(data.x, data.y, data.sample_weight, scale=scale).solve()
        model.scale = scale
        return data.with_class_prior(model)


class CentredRelevantKernel(RelevantKernel):
    description = (
        "a self-trained, centred kernel regression that stresses the most telling features"
    )
    uses_target = removes_offset = True

    def fit(self, data: PooledData) -> Kernel:
        data = data.sample
        stress = _relevance(data)
        return centred_kernel(data, data.stressed_ridge(stress), stress)


def _relevance(data: PooledData) -> Tensor:
    """It is measured within each source, so that their offsets do not pass for classes."""
    y = functional.one_hot(data.y, data.n_classes).float()
    for part in y.split(data.sizes):
        part -= part.mean(0)
    return relevance(data.x, y).clamp_min(0.01)
