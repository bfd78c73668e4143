"""Whether texts are in another language than English."""

from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from crma.data.raw import RawDomain
from crma.errors import import_extra
from crma.io.tables import cells, kinds
from crma.io.tables.kinds import ColumnSpec

SAMPLED_TEXTS, MAX_LENGTH = 60, 300  # of each domain and of each text, to bound the time
CLEAR_LEAD = 0.15  # A text counts only if its likeliest language leads the next by this much.
FOREIGN = 0.4  # of a domain's text. It is high, as short English texts are often misidentified.


def non_english_languages(columns: Sequence[ColumnSpec], domains: Iterable[RawDomain]) -> list[str]:
    """Return the main other language of each domain that is not in English."""
    lingua = import_extra("lingua", "text")
    builder = lingua.LanguageDetectorBuilder.from_all_spoken_languages().with_low_accuracy_mode()
    detector, names = builder.with_minimum_relative_distance(CLEAR_LEAD).build(), set()
    for domain in domains:
        sample, characters = domain.thinned(SAMPLED_TEXTS), Counter[str]()
        for column in (column for column in columns if column.kind == "text"):
            texts = sample.columns.get(kinds.find_column(sample, column, len(columns) == 1) or "")
            for text in cells.texts(texts) if isinstance(texts, pl.Series) else ():
                language = detector.detect_language_of(text[:MAX_LENGTH])
                characters[language.name.title() if language else ""] += len(text[:MAX_LENGTH])
        others = Counter({name: n for name, n in characters.items() if name not in ("", "English")})
        if others.total() > FOREIGN * characters.total():
            names.add(others.most_common(1)[0][0])
    return sorted(names)
