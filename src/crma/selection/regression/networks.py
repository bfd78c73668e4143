"""A regression's candidates that are networks."""

from torch import nn

from crma.config.registry import AUTO
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec
from crma.selection.networks import FineTuning
from crma.selection.regression.base import RegressionCandidate, RegressionData

FEWER_STEPS, LEAST_STEPS = 3, 100  # in a fold, unless the run itself has fewer


class CrmaNetwork(RegressionCandidate):
    description = "a network adapted by CRMA"
    uses_target, is_thread_safe = True, False

    def applies(self, data: RegressionData) -> bool:
        """On vectors, a network takes a third of a run's time and hardly ever gets any weight."""
        return not data.context.spec.architecture.takes_vectors

    def configure(self, context: FitContext) -> FitContext:
        """A run with a --method of its own has its options already."""
        if context.settings.method != AUTO:
            return context
        return FineTuning(adapts=self.uses_target).configure(context)

    def fit(self, data: RegressionData) -> nn.Module:
        context = self.configure(data.context)
        if data.is_fold:
            context = context.for_trial(steps=fold_steps(context))
        return context.train(data.adaptation)

    def member_spec(self, model: nn.Module, data: RegressionData) -> MemberSpec:
        return self.configure(data.context).member_spec(data.adaptation)


class UnadaptedNetwork(CrmaNetwork):
    description = "a network trained on the sources alone"
    uses_target = False


def fold_steps(context: FitContext) -> int:
    steps = context.settings.steps or 1
    return max(steps // FEWER_STEPS, min(steps, LEAST_STEPS))
