"""Columns that identify a subject, such as a patient, who has several rows."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from crma.data.raw import RawDomain
from crma.io.tables import cells, kinds
from crma.io.tables.kinds import ColumnSpec

MIN_SUBJECTS = 10  # A column with fewer values is likelier to be a category.
MIN_ROWS_PER_SUBJECT = 1.2  # on average. With fewer, a column identifies rows and not subjects.
NEW_IN_TARGET = 0.8  # Subjects are new in the target, so this share of its values must be.
# Rows of one subject agree on the label (`_agreement`), and rows of different subjects do not.
SAME_LABEL, MIXED_LABELS = 0.6, 0.35
# A measurement's quarters agree more than the first, and than the second over the subjects.
LEAST_TREND, CHANCE_AGREEMENT = 0.05, 20
MAX_ROWS = 50_000  # the first of each domain, since a random few would hold no repeats
_PEOPLE = (
    r"patient|subject|subj|participant|proband|person|individual|customer|client|student|donor"
)
_SUFFIX = r"[ .\-]?(id|no|nr|num|number|code|key|name|#)"
_PERSONAL = re.compile(
    rf"({_PEOPLE})({_SUFFIX})?|(pat|pt|user|speaker|author|animal){_SUFFIX}"
    r"|((full|first|last|given|family|sur)[ .\-]?)?name|e-?mail( address)?|(tele)?phone number"
)
_EMAIL = r"^\S+@\S+\.\w+$"
LONGEST_NAME = 50  # characters. Longer texts, such as an e-mail's subject, name nobody.


def find(
    columns: Sequence[ColumnSpec],
    sources: Mapping[str, RawDomain],
    target: RawDomain,
    predictive: set[ColumnSpec],
) -> list[ColumnSpec]:
    """Return the columns of subjects, with the one that groups the most rows together first.

    Numeric columns are many, so only those that are named like an id or `predictive` are tried.
    """
    priority = {}  # by (has too few subjects, was found by its values alone, number of subjects)
    for column in columns:
        is_personal = bool(_PERSONAL.fullmatch(column.key))
        is_id = kinds.is_named_as_key(column.name) or column.why == kinds.ROW_ID
        is_category = column.kind == "category"
        is_candidate = is_personal or is_id or is_category or column in predictive
        id_kinds = ("category", "number", "unused", *(["text"] if is_personal else []))
        rows = _rows(column, sources) if is_candidate and column.kind in id_kinds else None
        if rows is None or len(rows) == 0 or rows["value"].str.len_chars().gt(LONGEST_NAME).any():
            continue
        if column.kind == "number" and not rows["value"].str.contains(r"^\d+$").all():
            continue
        n_subjects = rows.select("source", "value").n_unique()
        if len(rows) < MIN_ROWS_PER_SUBJECT * n_subjects:
            continue
        are_many = rows["value"].n_unique() >= MIN_SUBJECTS
        are_new = _share_unseen(column, rows, target) >= NEW_IN_TARGET
        are_emails = rows["value"].str.contains(_EMAIL).all()
        unlike_feature = column.why == kinds.ROW_ID or (are_new and (is_id or is_category))
        if are_emails or (is_personal and (are_many or are_new)):
            priority[column] = (n_subjects < MIN_SUBJECTS, False, n_subjects)
        elif are_many and (unlike_feature or _acts_as_subject_id(rows, column)):
            priority[column] = (False, True, n_subjects)
    return sorted(priority, key=priority.__getitem__)


def _rows(column: ColumnSpec, sources: Mapping[str, RawDomain]) -> pl.DataFrame | None:
    parts = [
        pl.DataFrame(
            {
                "value": cells.categories(series.head(MAX_ROWS)),
                "label": pl.Series((source.labels or [])[:MAX_ROWS]).str.to_lowercase(),
            }
        ).with_columns(source=pl.lit(i))
        for i, source in enumerate(sources.values())
        if isinstance(series := source.columns.get(column.key), pl.Series)
    ]
    return pl.concat(parts).filter(pl.col("value") != "") if parts else None


def _share_unseen(column: ColumnSpec, rows: pl.DataFrame, target: RawDomain) -> float:
    series = target.columns.get(column.key)
    if not isinstance(series, pl.Series):
        return 1
    values = cells.categories(series.head(MAX_ROWS))
    values = values.filter(values != "")
    return 1 - int(values.is_in(rows["value"].unique().implode()).sum()) / max(len(values), 1)


def _acts_as_subject_id(rows: pl.DataFrame, column: ColumnSpec) -> bool:
    """Return whether a value determines the label within a source, but not beyond it.

    A true feature would determine it alike in every source, or alike for neighbouring numbers.
    """
    if _agreement(rows, "source", "value") < SAME_LABEL:
        return False
    first_rows = rows.unique(["source", "value"], keep="first")
    if column.kind != "number":
        return _agreement(first_rows, "value") < MIXED_LABELS
    rank = pl.col("value").cast(pl.Float64).rank().over("source")
    quarter = 4 * (rank - 1) // pl.len().over("source")
    ranked = first_rows.with_columns(pair=rank // 2, quarter=quarter)
    by_chance = CHANCE_AGREEMENT / len(first_rows)
    has_trend = _agreement(ranked, "source", "quarter") > max(LEAST_TREND, by_chance)
    return not has_trend and _agreement(ranked, "source", "pair") < MIXED_LABELS


def _agreement(rows: pl.DataFrame, *keys: str) -> float:
    """Return how much more often than by chance two rows with the same `keys` share a label."""

    def n_pairs(*by: str) -> int:
        return sum(size * (size - 1) for size in rows.group_by(*by).len()["len"])

    if not (n_matching := n_pairs(*keys)):
        return 1
    chance = n_pairs("source", "label") / max(n_pairs("source"), 1)
    return (n_pairs(*keys, "label") / n_matching - chance) / max(1 - chance, 1e-9)
