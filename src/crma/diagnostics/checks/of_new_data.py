"""The checks that apply to new data for a trained model, whose sources are no longer at hand."""

import numpy as np
import torch

from crma.data.finding import LEAST_ROWS, Finding, Status
from crma.data.raw import RawDomain
from crma.diagnostics.checks import language
from crma.diagnostics.checks.missing_codes import is_code
from crma.diagnostics.checks.variables import WIDEST_TABLE, Variable, distinct, quantiles
from crma.encoders.defaults import ENGLISH_ENCODER
from crma.errors import some
from crma.modalities import Preprocessor, TablePreprocessor

ROWS, NUMBERS = 2000, 400_000  # that are looked at
FAR, SQUEEZED = 3, 0.1  # in the sources' standard deviations


def check(preprocessor: Preprocessor, samples: RawDomain) -> list[Finding]:
    """Nothing is mended by what the other rows hold, so a label depends on its sample alone."""
    found = (
        _of_columns(preprocessor, samples) if isinstance(preprocessor, TablePreprocessor) else []
    )
    judged = preprocessor.text_encoder == ENGLISH_ENCODER and len(samples) >= LEAST_ROWS
    if judged and (languages := language.foreign(preprocessor.columns, [samples])):
        text = (
            f"{samples} is in {some(languages)}, and the model's encoder reads only English. "
            "Adapt to it as the target."
        )
        found.append(Finding("language", text, "unreliable"))
    return found


def _of_columns(preprocessor: TablePreprocessor, samples: RawDomain) -> list[Finding]:
    few = samples.spread(min(ROWS, max(NUMBERS // sum(preprocessor.widths), LEAST_ROWS)))
    raw = np.full((len(few), sum(preprocessor.widths)), np.nan)
    variables, unseen, coded = dict[int, Variable](), list[str](), list[str]()
    for use, place in preprocessor.places().items():
        width = place.stop - place.start
        if use.kind == "category":
            unseen += [use.name] * bool((preprocessor.block(few, use).codes < 0).mean() > 0.5)
        elif use.kind == "number" or (use.kind == "vector" and width <= WIDEST_TABLE):
            block = preprocessor.block(few, use)
            if block.shape[1] == width:  # otherwise, reading refuses it
                raw[:, place] = block
                variables |= {place.start + at: Variable(use, at) for at in range(width)}
    for codes in preprocessor.codes_by_place:
        cells = is_code(raw, codes)
        raw[cells] = np.nan
        coded += [variables[at].name for at in np.flatnonzero(cells.any(0)).tolist()]
    scaled = np.where(
        np.isnan(raw), np.nan, preprocessor.standardised(torch.from_numpy(raw)).numpy()
    )
    least, middle, most = quantiles(scaled, 0.02, 0.5, 0.98)
    squeezed = (most - least < SQUEEZED) & (distinct(raw) > LEAST_ROWS / 2) & (most > least)
    odd = {"far": squeezed | (abs(middle) > FAR), "empty": np.isnan(middle)}
    far, empty = ([v.name for at, v in variables.items() if odd[fault][at]] for fault in odd)
    told: list[tuple[str, list[str], str, Status]] = [
        ("missing code", coded, "codes for a missing value in {}, which are taken as empty.", "ok")
    ]
    if len(few) >= LEAST_ROWS:
        told += [
            ("units", far, "numbers far from the sources' in {}. Check their units.", "doubtful"),
            ("dead column", empty, "nothing in {}, which the model uses.", "doubtful"),
            (
                "unseen values",
                unseen,
                "mostly values that no source has in {}. Check their spelling.",
                "doubtful",
            ),
        ]
    return [
        Finding(name, f"{samples} has {text.format(some(columns))}", status, columns)
        for name, columns, text, status in told
        if columns
    ]
