"""Columns that say whose a row is, where a subject has several rows."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from crma.data.raw import RawDomain
from crma.io.tables import cells, kinds
from crma.io.tables.kinds import ColumnSpec

LEAST_SUBJECTS = 10
LEAST_ROWS_EACH = 1.2  # on average
NEW_AT_TARGET = 0.8  # the share of its rows whose value no source has
# The agreement of labels beyond chance, between rows that have the same value.
ONE_LABEL_EACH, MIXED_LABELS = 0.6, 0.35
ROWS_LOOKED_AT = 50_000  # the first of each domain, since a random few would hold no repeats
_PEOPLE = (
    r"patient|subject|subj|participant|proband|person|individual|customer|client|student|donor"
)
_SUFFIX = r"[ .\-]?(id|no|nr|num|number|code|key|name|#)"
_PERSONAL = re.compile(
    rf"({_PEOPLE})({_SUFFIX})?|(pat|pt|user|speaker|author|animal){_SUFFIX}"
    r"|((full|first|last|given|family|sur)[ .\-]?)?name|e-?mail( address)?|(tele)?phone number"
)
_ADDRESS = r"^\S+@\S+\.\w+$"
LONGEST_NAME = (
    50  # characters. A column of longer texts, such as an e-mail's subject, names nobody.
)


def find(
    uses: Sequence[ColumnSpec],
    sources: Mapping[str, RawDomain],
    target: RawDomain,
    telling: set[ColumnSpec],
) -> list[ColumnSpec]:
    """Return the columns of subjects, with the one that groups the most rows together first.

    Columns of numbers are many, so only those named like an id and those `telling` are tried.
    """
    sizes = {}
    for use in uses:
        named = bool(_PERSONAL.fullmatch(use.key))
        as_id = kinds.is_named_as_key(use.name) or use.why == kinds.IDENTIFIES
        tried = named or as_id or use.kind == "category" or use in telling
        possible = use.kind in ("category", "number", "unused") or (named and use.kind == "text")
        rows = _rows(use, sources) if tried and possible else None
        if rows is None or len(rows) == 0 or rows["value"].str.len_chars().gt(LONGEST_NAME).any():
            continue
        if use.kind == "number" and not rows["value"].str.contains(r"^\d+$").all():
            continue
        subjects = rows.select("source", "value").n_unique()
        if len(rows) < LEAST_ROWS_EACH * subjects:
            continue
        many = rows["value"].n_unique() >= LEAST_SUBJECTS
        new = _share_unseen(use, rows, target) >= NEW_AT_TARGET
        addresses = rows["value"].str.contains(_ADDRESS).all()
        unlike_feature = use.why == kinds.IDENTIFIES or (new and (as_id or use.kind == "category"))
        if addresses or (named and (many or new)):
            sizes[use] = (subjects < LEAST_SUBJECTS, False, subjects)
        elif many and (unlike_feature or _codes_labels(rows, use)):
            sizes[use] = (False, True, subjects)
    return sorted(sizes, key=sizes.__getitem__)


def _rows(use: ColumnSpec, sources: Mapping[str, RawDomain]) -> pl.DataFrame | None:
    parts = [
        pl.DataFrame(
            {
                "value": cells.categories(column.head(ROWS_LOOKED_AT)),
                "label": pl.Series((source.labels or [])[:ROWS_LOOKED_AT]).str.to_lowercase(),
            }
        ).with_columns(source=pl.lit(at))
        for at, source in enumerate(sources.values())
        if isinstance(column := source.columns.get(use.key), pl.Series)
    ]
    return pl.concat(parts).filter(pl.col("value") != "") if parts else None


def _share_unseen(use: ColumnSpec, rows: pl.DataFrame, target: RawDomain) -> float:
    column = target.columns.get(use.key)
    if not isinstance(column, pl.Series):
        return 1
    values = cells.categories(column.head(ROWS_LOOKED_AT))
    values = values.filter(values != "")
    return 1 - int(values.is_in(rows["value"].unique().implode()).sum()) / max(len(values), 1)


def _codes_labels(rows: pl.DataFrame, use: ColumnSpec) -> bool:
    """Whether a value settles the label within a source, as a subject's number does, and no more.

    A true feature would settle it alike in every source, or alike for neighbouring numbers.
    """
    if _agreement(rows, "source", "value") < ONE_LABEL_EACH:
        return False
    if use.kind != "number":
        return _agreement(rows.unique(["source", "value"], keep="first"), "value") < MIXED_LABELS
    each = rows.unique(["source", "value"], keep="first")
    pairs = each.with_columns(pair=pl.col("value").cast(pl.Float64).rank().over("source") // 2)
    return _agreement(pairs, "source", "pair") < MIXED_LABELS


def _agreement(rows: pl.DataFrame, *keys: str) -> float:
    """Return how much more often than by chance two rows with the same `keys` share a label."""

    def pairs(*by: str) -> int:
        return sum(size * (size - 1) for size in rows.group_by(*by).len()["len"])

    if not (alike := pairs(*keys)):
        return 1
    chance = pairs("source", "label") / max(pairs("source"), 1)
    return (pairs(*keys, "label") / alike - chance) / max(1 - chance, 1e-9)
