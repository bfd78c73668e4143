"""Running the checks of a table's columns in order, and mending what they find."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from crma.config.options import pairs
from crma.config.settings import ReadOptions
from crma.data.finding import Finding
from crma.data.raw import RawDomain, column_key
from crma.diagnostics.checks import leaks, missing_codes, structure, subjects, units
from crma.diagnostics.checks.variables import Table, Variable
from crma.errors import some
from crma.io.tables import values
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import Preprocessor, TablePreprocessor

# More columns than these in other units are no slip, but a shift of the whole domain.
MOST_IN_OTHER_UNITS, GREATEST_PART_IN_OTHER_UNITS = 8, 0.5
ALL_UNSEEN, MOSTLY_UNSEEN = 0.9, 0.5  # of the target's values in a column
MOST_PARTNERS = 5  # the strongest columns, which a suspect is compared with one by one


@dataclass
class Checked:
    """What the checks found, and how the columns are to be used as a result."""

    columns: list[ColumnSpec]
    findings: list[Finding] = field(default_factory=list)
    left_out: dict[Variable, str] = field(default_factory=dict)  # with the reason
    codes: dict[Variable, list[float]] = field(default_factory=dict)  # that stand for empty

    def leave_out(
        self, check: str, variables: Sequence[Variable], reason: str, explanation: str
    ) -> None:
        """Leave variables out and say so, unless nothing would be left to learn from."""
        if not variables:
            return
        names, use = [variable.name for variable in variables], variables[0].use
        gone = {variable.use for variable in (*self.left_out, *variables)}
        said = f"The column{'s' * (len(names) > 1)} {some(names)}"
        if use.kind != "vector" and all(u in gone or u.kind == "unused" for u in self.columns):
            text = f"{said} cannot be relied on, and there is no other: {explanation}"
            self.findings.append(Finding(check, text, "unreliable", names))
            return
        self.left_out |= dict.fromkeys(variables, reason)
        kind = "number" if use.kind == "vector" else use.kind
        text = (
            f"{said} {'are' if names[1:] else 'is'} left out: {explanation} To use "
            f"{'one' if names[1:] else 'it'} anyway, add --column '{use.name}={kind}'."
        )
        self.findings.append(Finding(check, text, columns=names))

    def applied_to(self, preprocessor: Preprocessor) -> Preprocessor:
        """Return the inputs with the missing codes, and the entries of arrays that are left out."""
        if not isinstance(preprocessor, TablePreprocessor):
            return preprocessor
        codes, entries = defaultdict[str, list[list[float]]](list), defaultdict(list)
        for variable, own in self.codes.items():
            if variable not in self.left_out:
                each = codes[variable.use.key]
                each += [[] for _ in range(variable.entry + 1 - len(each))]
                each[variable.entry] = own
        for variable in self.left_out:
            if variable.use.kind == "vector":
                entries[variable.use.key].append(variable.entry)
        return replace(preprocessor, missing_codes=dict(codes), left_out=dict(entries))


def check(
    uses: Sequence[ColumnSpec],
    sources: Mapping[str, RawDomain],
    target: RawDomain,
    options: ReadOptions,
) -> Checked:
    """Check the columns in `uses`. Every source must have all that are used."""
    given = {column_key(name) for name, _ in pairs(options.columns)}
    result = Checked(list(uses))
    table = Table.of([use for use in uses if use.kind != "unused"], sources, target, given)
    with np.errstate(all="ignore"):  # NaN stands for what cannot be told, and compares as false
        result.codes, result.findings = missing_codes.find(table)
        strength = dict(zip(table.variables, leaks.strengths(table), strict=True))
        if not options.group:
            whole_numbers = np.count_nonzero(table.pooled % 1 > 0, axis=0) == 0
            telling = {
                v.use for v in table.only(whole_numbers).variables if strength[v] > leaks.TELLING
            }
            free = [use for use in uses if use.key not in given]
            _check_subjects(result, subjects.find(free, sources, target, telling))
        groups = [source.groups for source in mended(sources, result.findings).values()]
        if grouped := [own for own in groups if own]:
            each = sum(map(len, table.sources.values())) / sum(len(set(own)) for own in grouped)
            table = replace(table, rows_of_a_subject=max(each, 1))
        _check_leaks(result, table.without(result.left_out), strength)
        scales = units.Scales(table.without(result.left_out))
        if _check_structure(result, scales):
            _check_units(result, scales)
            _check_unseen(result, table.without(result.left_out))
            _check_links(result, table.without(result.left_out), strength)
            _check_range(result, table.without(result.left_out), strength)
        _check_suspects(result, table.without(result.left_out), strength)
    whole = {v.use: why for v, why in result.left_out.items() if v.use.kind != "vector"}
    result.columns = [
        ColumnSpec(use.name, "unused", whole[use]) if use in whole else use for use in uses
    ]
    return result


def mended(sources: Mapping[str, RawDomain], findings: Iterable[Finding]) -> dict[str, RawDomain]:
    """Return the sources with their subjects, and without the columns that are in other units."""
    found = dict(sources)
    for finding in findings:
        keys = [column_key(name) for name in finding.columns]
        for name, source in found.items():
            if finding.check == "subjects" and keys[0] in source.columns:
                found[name] = replace(source, groups=[*values.texts(source.columns[keys[0]])])
            elif finding.check == "units" and finding.source == name:
                empty = pl.repeat(None, len(source), dtype=pl.String, eager=True)
                found[name] = replace(source, columns=source.columns | dict.fromkeys(keys, empty))
    return found


def _check_subjects(result: Checked, found: list[ColumnSpec]) -> None:
    if not found or all(use in found or use.kind == "unused" for use in result.columns):
        return
    result.left_out |= {Variable(use): "identifies a subject" for use in found}
    names = [use.name for use in found]
    kind = "category" if found[0].kind == "unused" else found[0].kind
    text = (
        f"The column {names[0]} seems to name subjects that have several rows. It is no feature, "
        "and a subject's rows are kept together when the model is tested."
        + f" {some(names[1:])} seem{'s' * (len(names) == 2)} to name them too." * (len(names) > 1)
        + f" To use it as a feature, add --column '{names[0]}={kind}'."
    )
    result.findings.append(Finding("subjects", text, columns=names))


def _check_leaks(result: Checked, table: Table, strengths: Mapping[Variable, float]) -> None:
    strength = np.array([strengths[variable] for variable in table.variables])
    stamps = leaks.timestamps(table, strength)
    result.leave_out(
        "timestamp",
        [table.variables[at] for at in stamps],
        "follows the order of entry",
        "the sources seem to have been entered class by class, so the time tells the label there "
        "for no reason that would hold elsewhere.",
    )
    by_state = defaultdict[str, list[Variable]](list)
    for at, state in leaks.dead_at_target(table, strength).items():
        by_state[state] += [table.variables[at]] * (at not in stamps)
    for state, variables in by_state.items():
        result.leave_out(
            "dead column",
            variables,
            f"{state} in the target",
            f"a model would learn to rely on what is {state} in the target. It may be recorded "
            "only once the label is known.",
        )


def _check_structure(result: Checked, scales: units.Scales) -> bool:
    """Return whether the target is sound enough as a whole to look at its columns one by one."""
    table, odd = scales.table, scales.ratios()
    kept, names = structure.kept_correlation(table), [variable.name for variable in odd]
    if structure.header_is_off(table):
        text = (
            "The target's header seems to be one column off: its columns hold what the sources "
            "have under the neighbouring names. Line the names up with the cells."
        )
        result.findings.append(Finding("header", text, "unreliable"))
    elif structure.is_shuffled(table, kept):
        text = (
            "Columns that go together in the sources do not in the target. Its columns may have "
            "been sorted one by one, be under the wrong names, or be noise. Check how it was made."
        )
        result.findings.append(Finding("structure", text, "unreliable"))
    elif _too_many(odd, table):
        text = (
            f"The target's values are far from the sources' in {len(odd):,} columns "
            f"({some(names, 3)}). Check that they are measured in the same way."
        )
        broken = 2 * len(odd) > len(table.variables) and (kept or 0) < structure.KEPT
        result.findings.append(
            Finding("units", text, "unreliable" if broken else "doubtful", names)
        )
    else:
        return True
    return False


def _too_many(odd: Collection[Variable], table: Table) -> bool:
    part = GREATEST_PART_IN_OTHER_UNITS * len(table.variables)
    return len(odd) > max(min(MOST_IN_OTHER_UNITS, part), 1)


def _check_units(result: Checked, scales: units.Scales) -> None:
    table = scales.table
    for variable, ratio in scales.ratios().items():
        result.leave_out(
            "units",
            [variable],
            "in other units in the target",
            f"its values in the target are {_compared(ratio)} the sources'. If it is in other "
            "units there, convert it.",
        )
    for name in table.sources if len(table.sources) > 1 and len(table.variables) > 1 else ():
        if _too_many(odd := scales.ratios(name), table):
            continue
        for variable, ratio in odd.items():
            if variable.use.kind == "number" and variable not in result.left_out:
                text = (
                    f"The column {variable.name} is taken as empty in {name}: its values there "
                    f"are {_compared(ratio)} the other domains'. If it is in other units, convert "
                    f"it. To use it anyway, add --column '{variable.name}=number'."
                )
                result.findings.append(Finding("units", text, "ok", [variable.name], name))


def _compared(ratio: float) -> str:
    if not (ratio > units.LEAST_RATIO or ratio < 1 / units.LEAST_RATIO):
        return "far from"
    factor = float(f"{max(ratio, 1 / ratio):.2g}")
    return f"about {factor:,g} times {'larger' if ratio > 1 else 'smaller'} than"


def _check_unseen(result: Checked, table: Table) -> None:
    shares = {table.variables[at]: share for at, share in units.unseen_shares(table).items()}
    result.leave_out(
        "unseen values",
        [variable for variable, share in shares.items() if share >= ALL_UNSEEN],
        "has other values in the target",
        "the target has values that no source has. If they mean the same, spell them the same.",
    )
    if names := [v.name for v, share in shares.items() if MOSTLY_UNSEEN < share < ALL_UNSEEN]:
        text = f"The target has mostly new values in {some(names)}. Check their spelling."
        result.findings.append(Finding("unseen values", text, columns=names))


def _check_links(result: Checked, table: Table, strengths: Mapping[Variable, float]) -> None:
    """Check the few variables that tell most, since a model will lean on them."""
    if table.rows_of_a_subject > 1:  # The test takes the rows to be independent.
        return
    ranked = sorted(table.variables, key=strengths.__getitem__, reverse=True)
    telling = [variable for variable in ranked[:3] if strengths[variable] > leaks.LEANED_ON]
    if not telling:
        return
    suspects = [table.variables[at] for at in _suspects(table, strengths)]
    explanation = "it goes with the other columns in the sources, and does not in the target."

    def is_lost(variable: Variable, among: Table, through_label: bool = False) -> bool:
        at = among.variables.index(variable)
        return bool(among.repairable[at]) and structure.link(among, at, through_label).is_lost

    def partners(variable: Variable) -> list[Variable]:
        """Return the other strong variables that this one goes with in the sources alone."""
        others = [each for each in ranked if each != variable and each in table.variables]
        return [
            other
            for other in others[:MOST_PARTNERS]
            if is_lost(variable, table.without({*table.variables} - {variable, other}))
        ]

    for variable in telling:
        at = table.variables.index(variable)
        moved = leaks.has_moved(table, at)
        strong = strengths[variable] > (leaks.STRONG if moved else leaks.GIVES_AWAY)
        if not (strong and is_lost(variable, table) and is_lost(variable, table, True)):
            continue
        # The fault is this variable's if the strongest of the rest still goes with the others.
        rest = table.without([variable])
        best = rest.variables.index(max(rest.variables, key=strengths.__getitem__))
        is_to_blame = structure.link(rest, best, through_label=True).holds
        if is_to_blame or (variable in suspects and leaks.has_few_values(table, at)):
            if not is_to_blame:
                result.findings.append(_broken_link(variable, partners(variable)))
            result.leave_out("link", [variable], "means something else in the target", explanation)
            table = rest
    if any(finding.check == "link" and finding.status != "ok" for finding in result.findings):
        return
    for variable in (each for each in telling if each in table.variables):
        # A leak's by-product, such as a bill, keeps its link to the whole table alive.
        if is_lost(variable, table) or (variable in suspects and partners(variable)):
            result.findings.append(_broken_link(variable, partners(variable)))
            return


def _broken_link(variable: Variable, partners: Sequence[Variable]) -> Finding:
    others = some([each.name for each in partners], 3) if partners else "the other columns"
    text = (
        f"The column {variable.name} goes with {others} in the sources, and does not in the "
        "target. The fault may be on either side. Leave out the faulty one with --ignore."
    )
    return Finding("link", text, "doubtful", [variable.name])


def _check_range(result: Checked, table: Table, strengths: Mapping[Variable, float]) -> None:
    best = max(table.variables, key=strengths.__getitem__, default=None)
    if not best or best.use.kind == "category" or strengths[best] < leaks.TELLING:
        return
    if units.is_out_of_range(table, table.variables.index(best)):
        text = (
            f"Much of the target lies beyond the sources' range in {best.name}, which tells most "
            "about the label, so the model has to extrapolate. Check its units."
        )
        result.findings.append(Finding("range", text, "doubtful", [best.name]))


def _suspects(table: Table, strengths: Mapping[Variable, float]) -> list[int]:
    return leaks.suspects(table, np.array([strengths[variable] for variable in table.variables]))


def _check_suspects(result: Checked, table: Table, strengths: Mapping[Variable, float]) -> None:
    if not (suspects := _suspects(table, strengths)):
        return
    names = [table.variables[at].name for at in suspects]
    moved = any(leaks.has_moved(table, at) for at in suspects)
    looks = "although its values are spread otherwise" if moved else "as it looks normal"
    text = (
        f"The label can be read from {some(names)} alone in the sources. That is used, {looks} in "
        "the target. If it is recorded only once the label is known, leave it out with "
        f"--ignore '{names[0]}'."
    )
    result.findings.append(Finding("leak", text, "doubtful" if moved else "ok", names))
