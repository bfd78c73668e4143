"""The report's opening sentences: the headline, whether adaptation helped, and what to check."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from crma.config.registry import METHODS, METRICS
from crma.diagnostics.verdict import HIGHEST_SHOWN
from crma.errors import list_of, plural
from crma.io.summary import Summary, size_of
from crma.reporting.charts import Data
from crma.reporting.measured import value as measured_value
from crma.tasks.metrics import Metric

CLEAR_GAIN = 0.02  # A smaller difference in cross-validation may be luck.
MANY_CHANGED = 0.1  # With more of the predictions changed, a tie on the sources proves little.
LARGE_SHIFT, IMPORTANT = 0.3, 0.05  # A column that exceeds both can change many predictions.
LARGE_LABEL_SHIFT = 0.15  # Class shares often differ by less between sites, besides chance.
MANY_CLASSES = 20  # With more, whole percents would not tell their shares apart.
ROUNDING = 5e-5  # The summary has four decimals, while its sentences use the exact figures.
HARM = "Adaptation may have done harm"
PSEUDO_LABEL_WEIGHT = (
    "The network also trained on its own guesses for the target (pseudo labels). A source has more "
    "weight in those guesses when its two models agree, which does not prove them right."
)


def percent(share: float, places: int = 0) -> str:
    return f"<{10**-places:g}%" if 0 < 100 * share < 0.5 * 10**-places else f"{share:.{places}%}"


def class_share_places(summary: Summary) -> int:
    return int(len(summary["predicted"]) > MANY_CLASSES)


def estimate(summary: Summary) -> str:
    """Return the estimate, rounded in the same way as in the verdict's text."""
    assert summary["estimate"] and summary["verdict"]
    value, text, shown = (
        summary["estimate"]["value"],
        summary["verdict"]["text"],
        _metric(summary).shown,
    )
    if summary["task"] == "regression":
        return shown(value)
    roundings = [shown(min(value + e, HIGHEST_SHOWN)) for e in (0, -ROUNDING, ROUNDING)]
    return min(roundings, key=lambda figure: len(text.partition(f" {figure}")[0]))


def outcome(summary: Summary) -> str:
    """Return the name of the predicted column, which is `label` unless the user named one."""
    return summary["settings"].get("label") or "label"  # The first format had no such setting.


def _metric(summary: Summary) -> type[Metric]:
    name = summary["verdict"]["metric"] if summary["verdict"] else "accuracy"
    return METRICS.get(name, Metric)  # A plugin's may not be loaded.


def metric(summary: Summary) -> dict[str, str]:
    """Return the run's metric in words."""
    name = summary["verdict"]["metric"] if summary["verdict"] else "accuracy"
    return {"title": getattr(_metric(summary), "title", name)}


def headline(summary: Summary, scores: Data) -> tuple[str, str]:
    """Return the measured score that stands for the run's metric, and its title."""
    known = _metric(summary)
    if not known.is_an_accuracy and scores.get("metrics", {}).get(known.headline):
        return measured_value(known.headline, scores["metrics"]), known.title
    if summary["task"] == "regression":
        return known.shown(scores[known.headline]), known.title
    name = known.headline if known.is_an_accuracy else "accuracy"
    return percent(scores[name], 1), name.replace("_", " ")


def is_adapted(summary: Summary) -> bool:
    if selection := summary["auto"]:
        used = (c for c in selection["candidates"].values() if c["weight"])
        return bool(selection["site_offset"]) or any(c["adapted"] for c in used)
    return summary["method"] not in METHODS or METHODS[summary["method"]].sees_target


def _was_corrected(summary: Summary) -> bool:
    if summary["task"] == "regression":
        return bool(summary["settings"]["target_labels"])
    return bool((labels := summary["target_labels"]) and labels["gain"] is not None)


def _fold_scores(summary: Summary) -> tuple[list[float], list[float]]:
    """Return the model's scores in the folds, and those of the best unadapted candidate, if any."""
    if not (summary["auto"] and summary["verdict"]):
        return [], []
    if _was_corrected(summary):
        return [], []  # The folds do not show the corrected model's scores.
    chosen = [fold["score"] for fold in summary["verdict"]["rehearsals"]]
    rivals = (c["rehearsed"] for c in summary["auto"]["candidates"].values() if not c["adapted"])
    best = max if _metric(summary).higher_is_better else min
    return chosen, best((s for s in rivals if len(s) == len(chosen) > 0), key=fmean, default=[])


def helped(summary: Summary, findings: Data) -> tuple[str, str]:
    """Return a headline and its reasons."""
    changed = findings.get("changed")  # the share of the labels that adaptation changed
    if forecast_failed(summary, measured(summary, findings)):
        return "The model did worse than forecast", (
            "These samples differ from the sources in a way that cross-validation did not show. "
            "Give some of the target's labels to --target-labels, to correct the model."
        )
    verdict, (chosen, unadapted) = summary["verdict"], _fold_scores(summary)
    if verdict and verdict["collapse"] and verdict["collapse"]["certain"]:
        return "The model collapsed", "It puts nearly all samples into too few classes."
    if verdict and verdict["status"] == "unreliable":
        return "The run is unreliable", "Fix the target's data, and run the command again."
    if _was_corrected(summary):
        reasons = "It learnt from the sources, and then from the target's labels."
        if gain := (labels := summary["target_labels"]) and labels["gain"]:
            reasons += f" They are estimated to have added {100 * gain:z.0f} points."
        return "The model was corrected", reasons
    if not is_adapted(summary):
        why = " Such models did best in cross-validation." if unadapted else ""
        return "The model was not adapted", f"It learnt from the sources alone.{why}"
    reasons = "Adaptation means that the model also learnt from the target's unlabelled data."
    gains = [ours - theirs for ours, theirs in zip(chosen, unadapted, strict=False)]
    shown: Callable[[float], str] = "{:.1%}".format
    if not _metric(summary).higher_is_better:  # A gain is then the part of the error that is saved.
        gains, shown = [-gain / (fmean(unadapted) or 1) for gain in gains], _metric(summary).shown
    if unadapted:
        n_won = sum(gain > 0 for gain in gains)
        reasons += (
            f" In cross-validation on the sources, the model averaged {shown(fmean(chosen))}, "
            f"against {shown(fmean(unadapted))} for the best model without adaptation, and was "
            f"ahead in {n_won} of {plural(len(chosen), 'fold')}."
        )
    else:
        reasons += " It was not cross-validated against a model without adaptation."
    if changed is not None:
        reasons += (
            f" The two models disagree on {percent(changed)} of the target. Only true labels can "
            "show which is right there."
        )
    if changed is not None and changed < CLEAR_GAIN:
        return "Adaptation made little difference", reasons
    if not unadapted:
        return "Whether adaptation helped is unknown", reasons
    if abs(gain := fmean(gains)) >= CLEAR_GAIN:
        return "Adaptation probably helped" if gain > 0 else HARM, reasons
    if changed is None or changed > MANY_CHANGED:
        return "Whether adaptation helped is unclear", reasons
    return "Adaptation probably made little difference", reasons


def measured(summary: Summary, findings: Data) -> Data | None:
    """Return the latest scores on the target, or else on other data that is not a source."""
    scores = [s for s in findings.get("scores", ()) if not is_source(s["data"], summary)]
    target = summary["data"]["target"]["path"]
    on_target = (s for s in scores if s.get("of_target") or _is_in(s["data"], target))
    return next(on_target, scores[0] if scores else None)


def forecast_failed(summary: Summary, scores: Data | None) -> bool:
    """Return whether the run's metric was measured, and is surely worse than was estimated."""
    known, estimated = _metric(summary), summary["estimate"]
    found = scores and not scores.get("abstained") and scores.get("metrics", {}).get(known.headline)
    is_comparable = known.headline.startswith(getattr(known, "name", "?"))
    if not (found and estimated and is_comparable and found["low"] is not None):
        return False
    if known.higher_is_better:
        return bool(found["high"] < estimated["low"])
    return bool(found["low"] > estimated["high"])


def _is_in(scored: str, path: str) -> bool:
    """Return whether the scored data is that file or folder, or a part of it."""
    whole, inside = Path(path).resolve(), Path(scored.rpartition(" of ")[2]).resolve()
    return scored == path or inside.is_relative_to(whole)


def warnings(summary: Summary, findings: Data) -> Iterator[str]:
    """Yield what both the report and the terminal warn of, besides the verdict."""
    yield from (check["text"] for check in summary["checks"] if check["status"] == "ok")
    title, reasons = helped(summary, findings)
    if title == HARM:
        yield f"{title}. {reasons}"
    table = findings.get("columns") or {"leaned_on": []}
    if risky := [
        column["name"]
        for column in table["leaned_on"]
        if column["reliance"] > IMPORTANT and column["shift"] > max(LARGE_SHIFT, table["chance"])
    ]:
        yield (
            "The model relies on columns whose values differ between the target and the sources: "
            f"{list_of(risky)}. Check that they are measured and recorded in the same way."
        )
    counts, in_sources = summary["predicted"], findings.get("class_shares", {})
    total, places = size_of(summary["data"]["target"]), class_share_places(summary)
    in_target, rule = {name: n / total for name, n in counts.items()}, summary["decision_rule"]
    if rule and (rule["kind"] != "likeliest" or rule["abstention"]):  # Its labels are no guide.
        in_target = {name: each["value"] for name, each in (summary["class_shares"] or {}).items()}
    gaps = {name: abs(in_target[name] - share) for name, share in in_sources.items()}
    is_classification = summary["task"] == "classification"
    if (
        is_classification
        and sum(gaps.values()) / 2 > LARGE_LABEL_SHIFT + (len(gaps) / total) ** 0.5 / 2
    ):
        name = max(gaps, key=lambda name: gaps[name])
        yield (
            f'The class "{name}" is predicted for {percent(in_target[name], places)} of the '
            f"target, but makes up {percent(in_sources[name], places)} of the sources. Ask someone "
            "who knows the target whether that is plausible."
        )
    if excluded := summary["auto"] and summary["auto"]["ignored_sources"]:
        yield f"Check the labels of {list_of(excluded)}: they could not be predicted above chance."


def checks(summary: Summary, findings: Data, noun: str) -> Iterator[str]:
    """Yield the warnings, and then the advice that only the report gives."""
    yield from warnings(summary, findings)
    if n_unfamiliar := summary["unfamiliar"]:
        yield (
            f"Look at the {plural(n_unfamiliar, noun)} marked unfamiliar in predictions.csv. "
            "Errors are more likely there, and so is any class that the sources lack."
        )
    if "samples" in findings:
        yield from findings["samples"]["notes"]
    elif n_notes := findings.get("notes"):
        yield f"The run printed {plural(n_notes, 'note')}, left out here as notes may name samples."
    if measured(summary, findings):
        yield "A measured score holds for the whole target only if its samples were drawn fairly."
    else:
        yield (
            "The predictions have not been checked against true labels. Before you rely on them, "
            "label the sample that `crma review` draws, and score it with `crma evaluate`."
        )


def is_source(scored: str, summary: Summary) -> bool:
    """Return whether the data that `crma evaluate` scored has the name of one of the sources."""
    target = summary["data"]["target"]["path"]
    return any(
        (_is_in(scored, source["path"]) and not _is_in(scored, target))
        or scored.endswith(f" {name} of {source['path']}")
        for name, source in summary["data"]["sources"].items()
    )
