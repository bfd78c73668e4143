"""The report's opening in plain words: whether adaptation helped, and what to check."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from crma.config.registry import METHODS, METRICS
from crma.errors import count, some
from crma.io.summary import Summary
from crma.tasks.metrics import Metric

Data = dict[str, Any]

HARM = "Adaptation may have done harm"
CLEAR = 0.02  # a gain in rehearsal that is more than luck
SHIFTED, LEANED_ON = 0.3, 0.05  # of a column that is worth a warning


def gains(summary: Summary) -> list[float]:
    """In each rehearsal, the chosen model's score less the best unadapted candidate's."""
    if not (summary["auto"] and summary["verdict"]):
        return []
    chosen = [fold["score"] for fold in summary["verdict"]["rehearsals"]]
    scores = (c["rehearsed"] for c in summary["auto"]["candidates"].values() if not c["adapted"])
    unadapted = [each for each in scores if len(each) == len(chosen) > 0]
    best = max(unadapted, key=fmean) if unadapted else []
    return [a - b for a, b in zip(chosen, best, strict=False)]


def metric(summary: Summary) -> dict[str, str]:
    """Return the run's metric in words, and the measured score that stands for it."""
    name = summary["verdict"]["metric"] if summary["verdict"] else "accuracy"
    known = METRICS.get(name)  # A plugin's may not be loaded.
    return {"title": known.title if known else name, "headline": (known or Metric).headline}


def adapted(summary: Summary) -> bool:
    if choice := summary["auto"]:
        return any(c["adapted"] and c["weight"] for c in choice["candidates"].values())
    return summary["method"] not in METHODS or METHODS[summary["method"]].sees_target


def helped(summary: Summary, changed: float | None) -> tuple[str, str]:
    """A headline, and its reasons. `changed` is the share of labels that adaptation changed."""
    verdict = summary["verdict"]
    if verdict and verdict["collapse"] and verdict["collapse"]["certain"]:
        return "The model collapsed", "It gathers the samples into too few classes."
    if verdict and verdict["status"] == "unreliable":
        return "The run is unreliable", "Mend the target's data, and run it again."
    if not adapted(summary):
        why = "Rehearsal favoured models" if gains(summary) else "It is a model"
        return "The model was not adapted", f"{why} of the sources alone."
    bound = ""
    if changed is not None:
        share = f"about {changed:.0%}" if changed >= 0.01 else "under 1%"
        bound = (
            f" On the target, {share} of the labels differ from an unadapted model's, so no more "
            "than that was gained or lost."
        )
    slight = changed is not None and changed < CLEAR
    if not (each := gains(summary)):
        title = (
            "Adaptation made little difference"
            if slight
            else "Whether adaptation helped is unknown"
        )
        return title, "It was not compared with an unadapted model in rehearsal." + bound
    gain, won = fmean(each), sum(one > 0 for one in each)
    if slight or abs(gain) < CLEAR:
        far = changed is not None and changed > 0.1
        title = (
            "Whether adaptation helped is unclear"
            if far
            else "Adaptation probably made little difference"
        )
    else:
        title = "Adaptation probably helped" if gain > 0 else HARM
    return title, (
        f"In rehearsal on the sources, this model scored {100 * abs(gain):.1f} points "
        f"{'above' if gain >= 0 else 'below'} the best unadapted one, and won {won} of "
        f"{count(len(each), 'rehearsal')}.{bound}"
    )


def measured(summary: Summary, found: Data) -> Data | None:
    """Return the latest scores on the target, or else on other data that is no source."""
    scores = [each for each in found.get("scores", ()) if not is_source(each["data"], summary)]
    target = summary["data"]["target"]["path"]
    own = (each for each in scores if each.get("of_target") or _same(each["data"], target))
    return next(own, scores[0] if scores else None)


def _same(scored: str, path: str) -> bool:
    """Whether what was scored is that file or folder, or a part of it."""
    whole, inside = Path(path).resolve(), Path(scored.rpartition(" of ")[2]).resolve()
    return scored == path or inside.is_relative_to(whole)


def checks(summary: Summary, found: Data, noun: str) -> Iterator[str]:
    yield from warnings(summary, found)
    yield from _advice(summary, found, noun)


def _unfamiliar(summary: Summary, noun: str) -> Iterator[str]:
    if flagged := summary["unfamiliar"]:
        yield (
            f"Look at what is marked unfamiliar in predictions.csv ({count(flagged, noun)}). "
            "Errors gather there, and so would a class that no source has."
        )


def warnings(summary: Summary, found: Data) -> Iterator[str]:
    """Yield what both the report and the terminal warn of, besides the verdict."""
    yield from (each["text"] for each in summary["checks"] if each["status"] == "ok")
    title, reasons = helped(summary, found.get("changed"))
    if title == HARM:
        yield f"{title}. {reasons}"
    table = found.get("columns") or {"leaned_on": []}
    risky = [
        column["name"]
        for column in table["leaned_on"]
        if column["reliance"] > LEANED_ON and column["shift"] > max(SHIFTED, table["chance"])
    ]
    if risky:
        yield (
            f"The model leans on columns that are unlike the sources': {some(risky)}. Check that "
            "they are measured and written in the same way."
        )
    total, usual = sum(summary["predicted"].values()), found.get("class_shares", {})
    moved = {n: times / total - usual.get(n, 0) for n, times in summary["predicted"].items()}
    if usual and sum(map(abs, moved.values())) / 2 > 0.15 + (len(moved) / total) ** 0.5 / 2:
        name = max(moved, key=lambda name: abs(moved[name]))
        yield (
            f"{name} is {usual[name] + moved[name]:.0%} of the labels, and {usual[name]:.0%} of "
            "the sources. Ask someone who knows the place whether that can be right."
        )
    if ignored := summary["auto"] and summary["auto"]["ignored_sources"]:
        yield f"Check the labels of {some(ignored)}: they were no easier to learn than noise."


def _advice(summary: Summary, found: Data, noun: str) -> Iterator[str]:
    yield from _unfamiliar(summary, noun)
    if "samples" in found:
        yield from found["samples"]["notes"]
    elif found.get("notes"):
        yield (
            f"The run printed {count(found['notes'], 'note')} on the data. Notes may name samples, "
            "so they are left out here."
        )
    if not measured(summary, found):
        yield (
            "No label of the target has checked this. Before a decision that matters, label the "
            "sample that `crma review` draws, and score it with `crma evaluate`."
        )
    else:
        yield "A score speaks for the target only if its samples are a fair draw from there."


def is_source(scored: str, summary: Summary) -> bool:
    """Whether what `crma evaluate` scored goes by the name of one of the run's sources."""
    target = summary["data"]["target"]["path"]
    return any(
        (source["path"] != target and _same(scored, source["path"]) and not _same(scored, target))
        or scored.endswith(f" {name} of {source['path']}")
        for name, source in summary["data"]["sources"].items()
    )
