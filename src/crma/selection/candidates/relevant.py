"""Candidates for the features of signals, of which a few may hold nearly all that matters."""

from torch import Tensor
from torch.nn import functional

from crma.modalities.signal import FeaturePreprocessor
from crma.modalities.signal.selection import relevance
from crma.nn.shallow import Kernel
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData, spread
from crma.selection.candidates.self_training import many_target_rows, self_trained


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
        ridge, stress = data.empty_ridge, _relevance(data)
        by_source = (each.split(data.sizes) for each in (data.x, data.y, data.sample_weight))
        for x, y, weights in zip(*by_source, strict=True):
            ridge = ridge.plus(x, y, weights, centre=x.mean(0), scale=spread(x) / stress)
        centre, scale = data.target.mean(0), spread(data.target) / stress
        model = self_trained(data, ridge, (many_target_rows(data) - centre) / scale)
        model.centre, model.scale = centre, scale
        return model


def _relevance(data: PooledData) -> Tensor:
    """It is measured within each source, so that their offsets do not pass for classes."""
    y = functional.one_hot(data.y, data.n_classes).float()
    for part in y.split(data.sizes):
        part -= part.mean(0)
    return relevance(data.x, y).clamp_min(0.01)
