"""What a candidate is."""

from typing import TYPE_CHECKING, ClassVar

from torch import nn

from crma.config.registry import CANDIDATES
from crma.errors import CrmaError
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec
from crma.nn import shallow

if TYPE_CHECKING:
    from crma.selection.candidates.pooled import PooledData


class Candidate:
    """`class Mine(Candidate, name="mine")` adds a model to those that `auto` cross-validates.

    It needs a `description` and `fit`. One instance serves all folds of a run.
    """

    description: ClassVar[str]  # as it reads in "The model is a logistic regression."
    uses_target: ClassVar[bool] = False
    # It is kept in every fold, since other candidates and the test for collapse start from it.
    is_reference: ClassVar[bool] = False
    needs_validation: ClassVar[bool] = False  # It can be useless, so it is never used untested.
    # It draws no global random numbers, so folds can fit it at the same time.
    is_thread_safe: ClassVar[bool] = False
    # It is fitted on all the data only if its folds promise it weight.
    is_slow: ClassVar[bool] = False
    # It moves the target back to the sources, which suits an offset but not label shift.
    removes_offset: ClassVar[bool] = False
    needs_few_samples: ClassVar[bool] = False  # It gains weight where the sources are small.

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is None:
            return
        if not name or "." in name or hasattr(nn.ModuleDict(), name):
            raise CrmaError(f"A candidate cannot be called {name!r}. Give yours another name.")
        CANDIDATES.add(name, cls, needs="description")

    def __init__(self, context: FitContext) -> None:
        self.context = context  # of the whole run

    def applies(self, data: PooledData) -> bool:
        """Whether the candidate suits the run's data."""
        return True

    def fit(self, data: PooledData) -> nn.Module:
        """Return a `FittedModule` from vectors [N, D] to probabilities [N, K]."""
        raise NotImplementedError

    def member_spec(self, model: nn.Module, data: PooledData) -> MemberSpec:
        """Return how to rebuild the fitted `model` from its tensors."""
        kind = getattr(model, "kind", "")
        if shallow.KINDS.get(kind) is not type(model):  # A parent's kind would load as the parent.
            raise CrmaError(
                f"{type(self).__name__}.fit must return a FittedModule with its own kind, as in "
                'class Mine(FittedModule, kind="mine"). Other models cannot be saved.'
            )
        return MemberSpec(kind)
