"""The checks that apply to new data for a trained model, whose sources are no longer at hand."""

import numpy as np
import torch

from crma.data.finding import LEAST_ROWS, Finding, Status
from crma.data.raw import RawDomain
from crma.diagnostics.checks import language, signals
from crma.diagnostics.checks.columns import MOSTLY_UNSEEN
from crma.diagnostics.checks.missing_codes import is_code
from crma.diagnostics.checks.variables import WIDEST_TABLE, Variable, n_distinct, quantiles
from crma.encoders.defaults import ENGLISH_ENCODER
from crma.errors import list_of
from crma.modalities import Preprocessor, TablePreprocessor
from crma.modalities.signal import SignalPreprocessor

MAX_ROWS, MAX_CELLS = 2000, 400_000  # that are sampled, to bound the checks' time
# Other units show as a far median or a narrow range, both in the sources' standard deviations.
FAR, NARROW, TAIL = 3, 0.1, 0.02  # The range leaves out each tail, which may hold outliers.


def check(preprocessor: Preprocessor, raw: RawDomain) -> list[Finding]:
    """Report faults only. A repair would make a sample's label depend on the other rows."""
    findings = _of_columns(preprocessor, raw) if isinstance(preprocessor, TablePreprocessor) else []
    if isinstance(preprocessor, SignalPreprocessor):
        findings = signals.of_new_data(preprocessor, raw)
    needs_english = preprocessor.text_encoder == ENGLISH_ENCODER and len(raw) >= LEAST_ROWS
    if needs_english and (languages := language.non_english_languages(preprocessor.columns, [raw])):
        text = (
            f"{raw} is in {list_of(languages)}, and the model's encoder reads only English. "
            "Adapt to it as the target."
        )
        findings.append(Finding("language", text, "unreliable"))
    return findings


def _of_columns(preprocessor: TablePreprocessor, raw: RawDomain) -> list[Finding]:
    sample = raw.thinned(min(MAX_ROWS, max(MAX_CELLS // sum(preprocessor.widths), LEAST_ROWS)))
    values = np.full((len(sample), sum(preprocessor.widths)), np.nan)
    variables, unseen, coded = dict[int, Variable](), list[str](), list[str]()
    for column, span in preprocessor.column_slices().items():
        width = span.stop - span.start
        if column.kind == "category":
            if (preprocessor.encode_column(sample, column).codes < 0).mean() > MOSTLY_UNSEEN:
                unseen.append(column.name)
        elif column.kind == "number" or (column.kind == "vector" and width <= WIDEST_TABLE):
            block = preprocessor.encode_column(sample, column)
            if block.shape[1] == width:  # otherwise, reading refuses it
                values[:, span] = block
                variables |= {span.start + i: Variable(column, i) for i in range(width)}
    for codes in preprocessor.codes_by_place:
        cells = is_code(values, codes)
        values[cells] = np.nan
        coded += [variables[i].name for i in np.flatnonzero(cells.any(0)).tolist()]
    scaled = preprocessor.standardised(torch.from_numpy(values)).numpy()
    low, median, high = quantiles(np.where(np.isnan(values), np.nan, scaled), TAIL, 0.5, 1 - TAIL)
    is_narrow = (high - low < NARROW) & (n_distinct(values) > LEAST_ROWS / 2) & (high > low)
    far = [v.name for i, v in variables.items() if is_narrow[i] or abs(median[i]) > FAR]
    empty = [v.name for i, v in variables.items() if np.isnan(median[i])]
    findings = []

    def add(check: str, names: list[str], fault: str, status: Status = "doubtful") -> None:
        if names:
            findings.append(
                Finding(check, f"{raw} has {fault.format(list_of(names))}", status, names)
            )

    add("missing code", coded, "codes for a missing value in {}, which are taken as empty.", "ok")
    if len(sample) >= LEAST_ROWS:
        add("units", far, "numbers far from the sources' in {}. Check their units.")
        add("dead column", empty, "nothing in {}, which the model uses.")
        fault = "mostly values that no source has in {}. Check their spelling."
        add("unseen values", unseen, fault)
    return findings
