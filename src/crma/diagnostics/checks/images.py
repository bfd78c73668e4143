"""Choosing one black level and one white level for a domain's images of more than 8 bits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crma.data.finding import Finding
from crma.data.raw import Levels, RawDomain
from crma.errors import list_of
from crma.io import decode, depth
from crma.io.tables import kinds, media
from crma.io.tables.kinds import ColumnSpec

SAMPLED_IMAGES = 50  # from each domain, since each must be decoded
COVERED = 0.9  # the share of the images that the levels must span. The rest may be overexposed.


def with_levels(
    columns: Sequence[ColumnSpec], domains: Sequence[RawDomain]
) -> tuple[list[RawDomain], list[Finding]]:
    """Return the domains with their levels, and a finding if those differ between them."""
    column = next((column for column in columns if column.kind == "image"), None)
    extents, has_floats = {}, False
    for i, domain in enumerate(domains):
        if column is None or (key := kinds.find_column(domain, column, len(columns) == 1)) is None:
            continue
        if deep := [*decode.deep_extents(media.items(domain.thinned(SAMPLED_IMAGES), key))]:
            blacks, whites = np.array([extent for extent, _ in deep]).T
            white = np.quantile(whites, COVERED, method="higher")
            extents[i] = Levels(float(np.quantile(blacks, 1 - COVERED)), float(white))
            has_floats |= any(is_float for _, is_float in deep)
    shared = (depth.levels(extent, has_floats) for extent in depth.shared([*extents.values()]))
    levels = dict(zip(extents, shared, strict=True))
    domains = [replace(d, levels=levels[i]) if i in levels else d for i, d in enumerate(domains)]
    if len(set(levels.values())) < 2:
        return domains, []
    whites = list_of([f"{level.white:,g} in {domains[i]}" for i, level in levels.items()])
    text = f"The domains' images seem to differ in bit depth, so white is taken as {whites}."
    return domains, [Finding("bit depth", text)]
