"""The first step: from raw domains to arrays, and to the spec of the model that will take them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.data.raw import RawDomain
from crma.io import review
from crma.io.discovery import RawDomains
from crma.modalities import Preprocessor, ReadContext
from crma.model.fit_context import FitContext
from crma.model.spec import ModelSpec
from crma.pipeline.config import ResolvedConfig
from crma.progress import Reporter
from crma.tasks.classification import Classification
from crma.training import devices


class DataCache:
    """Keeps the domains that were read, for the next run that preprocesses them in the same way."""

    def __init__(self, *, keeps_ensemble: bool = False) -> None:
        self.last_ensemble: dict[Hashable, Any] | None = {} if keeps_ensemble else None
        self._domains: dict[Hashable, DomainData] = {}
        self._request: object = None  # that `_fitted` answers
        self._fitted: Preprocessor | None = None
        self._adapted: Preprocessor | None = None

    def fit(
        self,
        preprocessor: Preprocessor,
        sources: Sequence[RawDomain],
        target: RawDomain,
        context: ReadContext,
    ) -> Preprocessor:
        request = (preprocessor, [*map(_identity, sources)])
        if self._fitted is None or request != self._request:
            self._request, self._fitted = request, preprocessor.fit(sources, context)
        earlier, adapted = self._adapted, self._fitted.adapted_to(target)
        if earlier is None or replace(earlier, image_levels=adapted.image_levels) != adapted:
            self._domains.clear()
        self._adapted = adapted
        return adapted

    def read(
        self, preprocessor: Preprocessor, domains: Sequence[RawDomain], context: ReadContext
    ) -> list[DomainData]:
        """The `preprocessor` must be the one that `fit` last returned."""
        levels, aligns = preprocessor.image_levels, preprocessor.aligns_sources
        keys = [(_identity(raw), raw.levels or levels, aligns and raw.is_source) for raw in domains]
        new = {key: raw for key, raw in zip(keys, domains, strict=True) if key not in self._domains}
        self._domains |= zip(new, preprocessor.read_all([*new.values()], context), strict=True)
        return [
            replace(self._domains[key], raw=raw) for key, raw in zip(keys, domains, strict=True)
        ]


def prepare(
    resolved: ResolvedConfig, reporter: Reporter, cache: DataCache
) -> tuple[FitContext, AdaptationData]:
    reading, sources = ReadContext(reporter, resolved.device), [*resolved.sources.values()]
    with devices.explain_out_of_memory():
        preprocessor = cache.fit(
            resolved.preprocessor, resolved.training_sources, resolved.domains.target, reading
        )
        domains = cache.read(preprocessor, [*sources, resolved.domains.target], reading)
    labelled_rows, trained_on = resolved.domains.labelled_rows, {}
    data = adaptation_data([*resolved.sources], domains, resolved.domains)
    if labelled_rows:
        identities = preprocessor.identities(resolved.sources[review.TARGET_LABELS], reading)
        trained_on = dict(zip([str(row) for row in labelled_rows], identities, strict=True))
    context = fit_context(resolved, preprocessor, data)
    purposes = dict(zip(trained_on, resolved.domains.purposes, strict=True))
    spec = replace(context.spec, trained_on=trained_on, purposes=purposes)
    return replace(context, spec=spec, reporter=reporter, last_ensemble=cache.last_ensemble), data


def adaptation_data(
    names: Sequence[str], domains: Sequence[DomainData], raw: RawDomains
) -> AdaptationData:
    """`domains` are the sources of these `names`, and then the target."""
    sources = dict(zip(names, domains[:-1], strict=True))
    from_target = review.TARGET_LABELS if raw.labelled_rows else None
    return AdaptationData.from_domains(
        sources, domains[-1], from_target, raw.regression, raw.purposes
    )


def fit_context(
    resolved: ResolvedConfig, preprocessor: Preprocessor, data: AdaptationData
) -> FitContext:
    counts, task = data.class_counts().tolist(), data.task
    if isinstance(task, Classification):
        task = task.with_positive(resolved.settings.positive, counts)
    spec = ModelSpec(
        method=resolved.settings.method,
        task=task,
        preprocessor=preprocessor,
        architecture=resolved.architecture,
        source_counts=counts,
        read_options=resolved.settings.read_options(),
        target_value=resolved.domains.target_value,
    )
    return FitContext(spec, resolved.settings, resolved.device, resolved.extractor)


def _identity(raw: RawDomain) -> tuple[str, int]:
    """Two domains in memory may have been given one name, so their columns tell them apart."""
    content = tuple(map(id, raw.columns.values())) if raw.in_memory else tuple(raw.ids)
    return str(raw), hash(content)
