"""One black and one white for all the deep images of a domain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crma.data.finding import Finding
from crma.data.raw import Levels, RawDomain
from crma.errors import some
from crma.io import decode, depth
from crma.io.tables import kinds
from crma.io.tables.kinds import ColumnSpec

LOOKED_AT = 50  # images of each domain
USUAL = 0.9  # of the images lie within a domain's extent. The others may be overexposed.


def levelled(
    uses: Sequence[ColumnSpec], domains: Sequence[RawDomain]
) -> tuple[list[RawDomain], list[Finding]]:
    """Return the domains with their levels, and a finding if those differ between them."""
    use = next((use for use in uses if use.kind == "image"), None)
    extents, floats = {}, False
    for at, domain in enumerate(domains):
        if use is None or (key := kinds.find(domain, use, len(uses) == 1)) is None:
            continue
        if deep := [*decode.deep_extents(kinds.pictures(domain.spread(LOOKED_AT), key))]:
            blacks, whites = np.array([extent for extent, _ in deep]).T
            white = np.quantile(whites, USUAL, method="higher")
            extents[at] = Levels(float(np.quantile(blacks, 1 - USUAL)), float(white))
            floats |= any(is_float for _, is_float in deep)
    shared = (depth.levels(extent, floats) for extent in depth.shared([*extents.values()]))
    levels = dict(zip(extents, shared, strict=True))
    found = [replace(d, levels=levels[at]) if at in levels else d for at, d in enumerate(domains)]
    if len(set(levels.values())) < 2:
        return found, []
    whites = some([f"{each.white:,g} in {domains[at]}" for at, each in levels.items()])
    text = f"The domains' images seem to differ in bit depth, so white is taken as {whites}."
    return found, [Finding("bit depth", text)]
