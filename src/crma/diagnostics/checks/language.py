"""Whether texts are in another language than English."""

from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from crma.data.raw import RawDomain
from crma.encoders import hub
from crma.io.tables import cells, kinds
from crma.io.tables.kinds import ColumnSpec

TEXTS, CHARACTERS = 60, 300  # that are looked at, of each domain and of each text
CLEAR_LEAD = 0.15  # of a text's likeliest language over the next, for the text to count
FOREIGN = 0.4  # of a domain's text. Short English texts are often mistaken for others.


def foreign(uses: Sequence[ColumnSpec], domains: Iterable[RawDomain]) -> list[str]:
    """Return the main other language of each domain that is not in English."""
    lingua = hub.library("lingua", "text")
    builder = lingua.LanguageDetectorBuilder.from_all_spoken_languages().with_low_accuracy_mode()
    detector, names = builder.with_minimum_relative_distance(CLEAR_LEAD).build(), set()
    for domain in domains:
        few, amounts = domain.spread(TEXTS), Counter[str]()
        for use in (use for use in uses if use.kind == "text"):
            column = few.columns.get(kinds.find(few, use, len(uses) == 1) or "")
            for text in cells.texts(column) if isinstance(column, pl.Series) else ():
                language = detector.detect_language_of(text[:CHARACTERS])
                amounts[language.name.title() if language else ""] += len(text[:CHARACTERS])
        others = Counter({name: n for name, n in amounts.items() if name not in ("", "English")})
        if others.total() > FOREIGN * amounts.total():
            names.add(others.most_common(1)[0][0])
    return sorted(names)
