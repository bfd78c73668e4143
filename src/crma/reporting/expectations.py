"""What a run's predictions mean, in sentences for both the terminal and the report."""

from collections.abc import Iterator

from crma.io.summary import Abstention, RuleSummary, Summary, noun_of
from crma.reporting.words import outcome, percent
from crma.tasks.error_metrics import ErrorMetric


def sentences(summary: Summary) -> Iterator[str]:
    noun, rule, shares = (
        noun_of(summary["data"]["target"]),
        summary["decision_rule"],
        summary["class_shares"],
    )
    if values := summary["predicted_values"]:
        low, median, high, width = map(
            ErrorMetric.shown,
            (values["low"], values["median"], values["high"], values["interval_width"]),
        )
        yield (
            f"The median predicted {outcome(summary)} is {median}, and nine predictions in ten "
            f"are between {low} and {high}. Each has a 90% interval, typically {width} wide."
        )
    if rule and shares and (positive := rule["positive"]) is not None:
        share = shares[positive]
        value, low, high = (
            percent(x, int(share["value"] < 0.1))
            for x in (share["value"], share["low"], share["high"])
        )
        yield (
            f'Each {noun} has a risk of being "{positive}". That class makes up an estimated '
            f"{value} of the target, likely between {low} and {high}."
        )
        if not rule["abstention"] or rule["abstention"]["share"]:
            yield _threshold(rule, noun)
    if rule and rule["abstention"]:
        yield _abstention(rule["abstention"], noun)


def _threshold(rule: RuleSummary, noun: str) -> str:
    found, cleared, right = (
        percent(min(x or 0, 0.99))
        for x in (rule["sensitivity"], rule["specificity"], rule["precision"])
    )
    text = (
        f'A {noun} is labelled "{rule["positive"]}" above a risk of {rule["threshold"]:.3g}. '
        f"Expect a sensitivity of {found}"
    ).replace("A image", "An image", 1)
    text += (
        f", a specificity of {cleared} and a precision of {right}." if rule["precision"] else "."
    )
    is_chosen = rule["kind"] in ("threshold", "sensitivity") or rule["abstention"]
    return text if is_chosen else f"{text} To move it, add `--sensitivity` or `--threshold`."


def _abstention(abstention: Abstention, noun: str) -> str:
    accuracy = f"{100 * abstention['accuracy']:g}%"
    if not abstention["share"]:
        return f"No {noun} has a label, as an accuracy of {accuracy} is expected on none."
    if abstention["share"] == 1:
        return f"Every {noun} has a label, as an accuracy of {accuracy} is expected on all."
    return (
        f"Only the surest {percent(abstention['share'])} of the {noun}s have a label, and an "
        f"accuracy of {accuracy} is expected on those. The other estimates are for all {noun}s."
    )
