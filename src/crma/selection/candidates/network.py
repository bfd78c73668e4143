"""CRMA on a small network above the vectors."""

from torch import nn

from crma.config.method_options import CrmaOptions
from crma.methods import crma
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData


class CrmaNetwork(Candidate):
    description = "a network adapted by CRMA"
    uses_target = True

    def fit(self, data: PooledData) -> nn.Module:
        return with_crma(data.context).train(data.adaptation).cpu()

    def member_spec(self, model: nn.Module, data: PooledData) -> MemberSpec:
        return with_crma(data.context).member_spec(data.adaptation)


def with_crma(context: FitContext) -> FitContext:
    """Return the context with the method `crma`, at its defaults."""
    warmup = context.preprocessor.warmup(context.settings, context.settings.steps or 1)
    return context.with_method("crma", crma.completed(CrmaOptions(), context.settings, warmup))
