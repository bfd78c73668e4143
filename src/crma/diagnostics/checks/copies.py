"""Finding the target's samples that a source has too, which make every score too high."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData

# Rows can be equal by chance only if they are short, and if few columns have many values.
LONGEST_SHORT_ROW, MANY_VALUES, LEAST_VARIED_COLUMNS = 300, 20, 3
SAMPLED_ROWS = 1000  # whose values are counted
DEPENDENCE = 1000  # Columns depend on each other, so far fewer rows occur than their values allow.
CHANCE_MARGIN, CHANCE_FACTOR = 5, 3  # on the expected number of matches, before they are copies


def copies(data: AdaptationData, text_keys: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each source that has copies of the target's samples, which of them it has."""
    target = _identities(data.target, text_keys)
    may_match_by_chance, by_source = _may_match_by_chance(data), {}
    for source in data.sources:
        if not source.from_target:
            identities = _identities(source, text_keys)
            is_copied = np.isin(target, identities)
            if is_copied.sum() > (_by_chance(identities, target) if may_match_by_chance else 0):
                by_source[source.name] = is_copied
    return by_source


def _identities(domain: DomainData, text_keys: Sequence[str]) -> NDArray[np.uint64]:
    """Return a hash of each readable sample.

    Texts are hashed as written, since all that an encoder cannot read have one embedding.
    """
    hashes, columns = domain.hashes, domain.raw.columns
    for key in text_keys:
        column = columns[key] if key in columns else next(iter(columns.values()))
        hashes = hashes * np.uint64(3) + column.cast(pl.String).str.strip_chars().hash().to_numpy()
    return hashes[domain.rows]


def _may_match_by_chance(data: AdaptationData) -> bool:
    target, values = data.target, data.target.values
    if values.ndim > 2 or values.dtype.kind != "f" or values.shape[1] > LONGEST_SHORT_ROW:
        return False
    sampled = values[target.rows[:: len(target) // SAMPLED_ROWS + 1]]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(sampled, axis=0), axis=0), axis=0)
    n_pairs = len(target) * sum(map(len, data.sources))
    is_coarse = np.count_nonzero(n_values > MANY_VALUES) < LEAST_VARIED_COLUMNS
    return bool(is_coarse or np.log(n_values).sum() < np.log(DEPENDENCE * n_pairs))


def _by_chance(source: NDArray[np.uint64], target: NDArray[np.uint64]) -> float:
    """Return the most target rows that would match a source's if the two were independent.

    Each side's own repeats say how often two rows are equal.
    """
    in_source, in_target = (np.unique(side, return_counts=True)[1] for side in (source, target))
    expected = max(
        len(target) * in_source[in_source > 1].sum() / len(source),
        len(source) * (in_target * (in_target - 1)).sum() / len(target) ** 2,
    )
    return float(CHANCE_MARGIN + CHANCE_FACTOR * expected)
