"""Running the checks of a table's columns in order, and repairing what they find."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from crma.config.options import split_entries
from crma.config.settings import ReadOptions
from crma.data.finding import Finding
from crma.data.raw import RawDomain, column_key
from crma.diagnostics.checks import leaks, missing_codes, structure, subjects, units
from crma.diagnostics.checks.variables import Table, Variable
from crma.errors import list_of
from crma.io.tables import values
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import Preprocessor, TablePreprocessor

# If more columns than this seem to be in other units, the whole domain has shifted instead.
MAX_RESCALED, MAX_RESCALED_SHARE = 8, 0.5
ALL_UNSEEN, MOSTLY_UNSEEN = 0.9, 0.5  # shares of a target column's values that no source has
# A test of a link fits a regression, so only the strongest columns, and partners, are tested.
MAX_LINKS_TESTED, MAX_PARTNERS = 3, 5


@dataclass
class CheckResult:
    """What the checks found, and how the columns are to be used as a result."""

    columns: list[ColumnSpec]
    findings: list[Finding] = field(default_factory=list)
    left_out: dict[Variable, str] = field(default_factory=dict)  # with the reason
    codes: dict[Variable, list[float]] = field(default_factory=dict)  # for a missing value

    def leave_out(
        self, check: str, variables: Sequence[Variable], reason: str, explanation: str
    ) -> None:
        """Leave variables out and record a finding, unless nothing would be left to learn from."""
        if not variables:
            return
        names, column = [variable.name for variable in variables], variables[0].column
        dropped = {variable.column for variable in (*self.left_out, *variables)}
        is_last = all(other in dropped or other.kind == "unused" for other in self.columns)
        noun, verb, pronoun = ("columns", "are", "one") if names[1:] else ("column", "is", "it")
        subject = f"The {noun} {list_of(names)}"
        if column.kind != "vector" and is_last:
            text = f"{subject} cannot be relied on, and there is no other: {explanation}"
            self.findings.append(Finding(check, text, "unreliable", names))
            return
        self.left_out |= dict.fromkeys(variables, reason)
        kind = "number" if column.kind == "vector" else column.kind
        fix = f"To use {pronoun} anyway, add --column '{column.name}={kind}'."
        text = f"{subject} {verb} left out: {explanation} {fix}"
        self.findings.append(Finding(check, text, columns=names))

    def applied_to(self, preprocessor: Preprocessor) -> Preprocessor:
        """Return the preprocessor with the missing codes and the left-out entries of arrays."""
        if not isinstance(preprocessor, TablePreprocessor):
            return preprocessor
        codes, entries = defaultdict[str, list[list[float]]](list), defaultdict(list)
        for variable, variable_codes in self.codes.items():
            if variable not in self.left_out:
                by_entry = codes[variable.column.key]
                by_entry += [[] for _ in range(variable.entry + 1 - len(by_entry))]
                by_entry[variable.entry] = variable_codes
        for variable in self.left_out:
            if variable.column.kind == "vector":
                entries[variable.column.key].append(variable.entry)
        return replace(preprocessor, missing_codes=dict(codes), left_out=dict(entries))


def check(
    columns: Sequence[ColumnSpec],
    sources: Mapping[str, RawDomain],
    target: RawDomain,
    options: ReadOptions,
) -> CheckResult:
    """Run every check of the columns. Each source must have all the columns that are used."""
    forced = {column_key(name) for name, _ in split_entries(options.columns)}
    result = CheckResult(list(columns))
    table = Table.of([c for c in columns if c.kind != "unused"], sources, target, forced)
    with np.errstate(all="ignore"):  # An undefined statistic is NaN, which fails every test.
        result.codes, result.findings = missing_codes.find(table)
        table = replace(table, strength=leaks.strengths(table))
        if not options.group:
            is_integer = np.count_nonzero(table.pooled % 1 > 0, axis=0) == 0
            predictive = {v.column for v in table.where(is_integer & (table.strength > leaks.WEAK))}
            candidates = [column for column in columns if column.key not in forced]
            _leave_out_subjects(result, subjects.find(candidates, sources, target, predictive))
        repaired = repaired_sources(sources, result.findings).values()
        if n_subjects := sum(len(set(source.groups or ())) for source in repaired):
            table = replace(table, rows_per_subject=max(len(table.pooled) / n_subjects, 1))
        _check_leaks(result, table.without(result.left_out))
        scales = units.Scales(table.without(result.left_out))
        if fault := _whole_target_fault(scales):
            result.findings.append(fault)
        else:
            _check_units(result, scales)
            _check_unseen(result, table.without(result.left_out))
            _check_links(result, table.without(result.left_out))
            _check_range(result, table.without(result.left_out))
        _check_suspects(result, table.without(result.left_out))
    reasons = {v.column: why for v, why in result.left_out.items() if v.column.kind != "vector"}
    result.columns = [
        ColumnSpec(column.name, "unused", reasons[column]) if column in reasons else column
        for column in columns
    ]
    return result


def repaired_sources(
    sources: Mapping[str, RawDomain], findings: Iterable[Finding]
) -> dict[str, RawDomain]:
    """Return the sources with their subjects, and without the columns that are in other units."""
    repaired = dict(sources)
    for finding in findings:
        keys = [column_key(name) for name in finding.columns]
        for name, raw in repaired.items():
            if finding.check == "subjects" and keys[0] in raw.columns:
                repaired[name] = replace(raw, groups=[*values.texts(raw.columns[keys[0]])])
            elif finding.check == "units" and finding.source == name:
                empty = pl.repeat(None, len(raw), dtype=pl.String, eager=True)
                repaired[name] = replace(raw, columns=raw.columns | dict.fromkeys(keys, empty))
    return repaired


def _leave_out_subjects(result: CheckResult, columns: list[ColumnSpec]) -> None:
    if not columns or all(c in columns or c.kind == "unused" for c in result.columns):
        return
    result.left_out |= {Variable(column): "identifies a subject" for column in columns}
    first, *rest = names = [column.name for column in columns]
    kind = "category" if columns[0].kind == "unused" else columns[0].kind
    also = f" {list_of(rest)} {'seem' if rest[1:] else 'seems'} to name them too." if rest else ""
    text = (
        f"The column {first} seems to name subjects that have several rows. It is not used as a "
        f"feature, and a subject's rows are kept together when the model is tested.{also} "
        f"To use it as a feature, add --column '{first}={kind}'."
    )
    result.findings.append(Finding("subjects", text, columns=names))


def _check_leaks(result: CheckResult, table: Table) -> None:
    timestamps, dead = leaks.timestamps(table), leaks.dead_in_target(table)
    result.leave_out(
        "timestamp",
        timestamps,
        "follows the order of entry",
        "the sources seem to have been entered class by class, so the time predicts the label "
        "there, but would not elsewhere.",
    )
    for state in dict.fromkeys(dead.values()):
        result.leave_out(
            "dead column",
            [v for v in dead if dead[v] == state and v not in timestamps],
            f"{state} in the target",
            f"a model would learn to rely on what is {state} in the target. It may be recorded "
            "only once the label is known.",
        )


def _whole_target_fault(scales: units.Scales) -> Finding | None:
    """Return a fault of the whole target, which makes it pointless to check single columns."""
    table, rescaled = scales.table, scales.ratios()
    retained = structure.retained_correlation(table)
    if structure.header_is_off(table):
        text = (
            "The target's header seems to be one column off: its columns hold what the sources "
            "have under the neighbouring names. Line the names up with the cells."
        )
        return Finding("header", text, "unreliable")
    if structure.is_shuffled(table, retained):
        text = (
            "Columns that go together in the sources do not in the target. Its columns may have "
            "been sorted one by one, be under the wrong names, or be noise. Check how it was made."
        )
        return Finding("structure", text, "unreliable")
    if _too_many(rescaled, table):
        names = [variable.name for variable in rescaled]
        text = (
            f"The target's values are far from the sources' in {len(names):,} columns "
            f"({list_of(names, 3)}). Check that they are measured in the same way."
        )
        is_broken = 2 * len(names) > len(table.variables) and (retained or 0) < structure.INTACT
        return Finding("units", text, "unreliable" if is_broken else "doubtful", names)
    return None


def _too_many(rescaled: Collection[Variable], table: Table) -> bool:
    return len(rescaled) > max(min(MAX_RESCALED, MAX_RESCALED_SHARE * len(table.variables)), 1)


def _check_units(result: CheckResult, scales: units.Scales) -> None:
    table = scales.table
    for variable, ratio in scales.ratios().items():
        result.leave_out(
            "units",
            [variable],
            "in other units in the target",
            f"its values in the target are {_ratio_in_words(ratio)} the sources'. If it is in "
            "other units there, convert it.",
        )
    if len(table.sources) < 2 or len(table.variables) < 2:
        return
    for source in table.sources:
        if _too_many(rescaled := scales.ratios(source), table):
            continue
        for variable, ratio in rescaled.items():
            if variable.column.kind == "number" and variable not in result.left_out:
                text = (
                    f"The column {variable.name} is taken as empty in {source}: its values there "
                    f"are {_ratio_in_words(ratio)} the other domains'. If it is in other units, "
                    f"convert it. To use it anyway, add --column '{variable.name}=number'."
                )
                result.findings.append(Finding("units", text, "ok", [variable.name], source))


def _ratio_in_words(ratio: float) -> str:
    if not (ratio > units.MIN_RATIO or ratio < 1 / units.MIN_RATIO):
        return "far from"
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    return f"about {factor:,g} times {'larger' if ratio > 1 else 'smaller'} than"


def _check_unseen(result: CheckResult, table: Table) -> None:
    shares = units.unseen_shares(table)
    result.leave_out(
        "unseen values",
        [variable for variable, share in shares.items() if share >= ALL_UNSEEN],
        "has other values in the target",
        "the target has values that no source has. If they mean the same, spell them the same.",
    )
    if names := [v.name for v, share in shares.items() if MOSTLY_UNSEEN < share < ALL_UNSEEN]:
        text = f"The target has mostly new values in {list_of(names)}. Check their spelling."
        result.findings.append(Finding("unseen values", text, columns=names))


def _check_links(result: CheckResult, table: Table) -> None:
    """Check that the strongest variables still correlate with the others in the target."""
    strongest = table.ranked(above=leaks.MODERATE)[:MAX_LINKS_TESTED]
    if not strongest or table.rows_per_subject > 1:  # The test assumes independent rows.
        return
    suspects = leaks.suspects(table)
    for variable in strongest:
        table = _leave_out_if_unlinked(result, table, variable, suspects)
    if all(finding.status == "ok" for finding in result.findings if finding.check == "link"):
        _doubt_first_unlinked(result, table, strongest, suspects)


def _leave_out_if_unlinked(
    result: CheckResult, table: Table, variable: Variable, suspects: list[Variable]
) -> Table:
    """Leave out a strong variable that has lost its link, and return the table that remains."""
    threshold = leaks.STRONG if leaks.has_shifted(table, variable) else leaks.DECISIVE
    if not (
        variable in table.where(table.strength > threshold)
        and _is_unlinked(table, variable)
        and _is_unlinked(table, variable, through_label=True)
    ):
        return table
    # The fault is this variable's if the strongest of the rest is still linked to the others.
    rest = table.without([variable])
    if not structure.link(rest, rest.ranked()[0], through_label=True).holds:
        if not (variable in suspects and leaks.has_few_values(table, variable)):
            return table
        result.findings.append(_broken_link(variable, _lost_partners(table, variable)))
    explanation = "it goes with the other columns in the sources, and does not in the target."
    result.leave_out("link", [variable], "means something else in the target", explanation)
    return rest


def _doubt_first_unlinked(
    result: CheckResult, table: Table, variables: list[Variable], suspects: list[Variable]
) -> None:
    for variable in (v for v in variables if v in table.variables):
        # A leak's by-product, such as a bill, keeps it linked to the table. So test pairs too.
        if (is_unlinked := _is_unlinked(table, variable)) or variable in suspects:
            partners = _lost_partners(table, variable)
            if is_unlinked or partners:
                result.findings.append(_broken_link(variable, partners))
                return


def _is_unlinked(table: Table, variable: Variable, *, through_label: bool = False) -> bool:
    is_repairable = variable in table.where(table.repairable)
    return is_repairable and structure.link(table, variable, through_label=through_label).is_lost


def _lost_partners(table: Table, variable: Variable) -> list[Variable]:
    """Return the strong variables that correlate with this one in the sources only."""
    others = [other for other in table.ranked() if other != variable]
    return [
        other
        for other in others[:MAX_PARTNERS]
        if _is_unlinked(table.without({*others} - {other}), variable)
    ]


def _broken_link(variable: Variable, partners: Sequence[Variable]) -> Finding:
    others = list_of([partner.name for partner in partners], 3) if partners else "the other columns"
    text = (
        f"The column {variable.name} goes with {others} in the sources, and does not in the "
        "target. The fault may be on either side. Leave out the faulty one with --ignore."
    )
    return Finding("link", text, "doubtful", [variable.name])


def _check_range(result: CheckResult, table: Table) -> None:
    if not table.variables or table.strength.max() < leaks.WEAK:
        return
    strongest = table.variables[table.strength.argmax()]
    if strongest.column.kind != "category" and units.is_out_of_range(table, strongest):
        text = (
            f"Much of the target lies beyond the sources' range in {strongest.name}, the best "
            "predictor of the label, so the model has to extrapolate. Check its units."
        )
        result.findings.append(Finding("range", text, "doubtful", [strongest.name]))


def _check_suspects(result: CheckResult, table: Table) -> None:
    if not (suspects := leaks.suspects(table)):
        return
    names = [variable.name for variable in suspects]
    has_shifted = any(leaks.has_shifted(table, variable) for variable in suspects)
    result.findings.append(leak(names, has_shifted=has_shifted))


def leak(names: list[str], *, has_shifted: bool) -> Finding:
    looks = "although its distribution differs" if has_shifted else "since it looks normal"
    text = (
        f"The label can be read from {list_of(names)} alone in the sources. The model uses it, "
        f"{looks} in the target. If it is recorded only once the label is known, leave it out "
        f"with --ignore '{names[0]}'."
    )
    return Finding("leak", text, "doubtful" if has_shifted else "ok", names)
