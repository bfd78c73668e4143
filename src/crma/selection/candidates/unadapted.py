"""The candidates that learn from the sources alone."""

from crma.nn.shallow import Forest, Kernel, Linear
from crma.selection.candidates import trees
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData


class LogisticRegression(Candidate):
    description = "a logistic regression"
    is_reference = needs_few_samples = is_thread_safe = True

    def fit(self, data: PooledData) -> Linear:
        return data.linear


class KernelRidge(Candidate):
    description = "a kernel regression"
    is_reference = is_thread_safe = True

    def fit(self, data: PooledData) -> Kernel:
        return data.kernel


class ExtraTrees(Candidate):
    description = "a forest of randomised trees"
    is_slow = is_thread_safe = True

    def fit(self, data: PooledData) -> Forest:
        return trees.fit(data)
