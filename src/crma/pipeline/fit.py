"""The second step: train the named method, or let `auto` select a model."""

from crma import ranks
from crma.config.registry import AUTO
from crma.data.adaptation import AdaptationData
from crma.model.fit_context import FitContext
from crma.selection import networks, vectors
from crma.selection.regression import fit as regression
from crma.selection.regression.fit import RegressionResult
from crma.selection.result import FitResult
from crma.selection.target_labels import networks as labelled_networks
from crma.selection.target_labels import vectors as labelled_vectors


def fit(context: FitContext, data: AdaptationData) -> FitResult | RegressionResult | None:
    """An ensemble is fitted by the first rank alone, and the others get None."""
    if context.spec.regression:
        return None if ranks.rank() else regression.fit(context, data)
    if context.settings.method != AUTO:
        return labelled_networks.fit(context, data, lambda c, d: FitResult(c.train(d)))
    if not context.spec.architecture.takes_vectors:
        return labelled_networks.fit(context, data, networks.fit)
    return None if ranks.rank() else labelled_vectors.fit(context, data)


def cost(context: FitContext, sizes: list[int]) -> tuple[FitContext, float, float]:
    """Return the rough cost of `fit`: a network's training, how often, and other operations."""
    if context.spec.regression:
        return regression.cost(context, sizes)
    if context.settings.method != AUTO:
        return context, 1, 0
    return (vectors if context.spec.architecture.takes_vectors else networks).cost(context, sizes)
