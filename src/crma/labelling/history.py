"""How the estimate has changed with the labels spent, and what more labels would bring."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from crma import files
from crma.config.registry import METRICS
from crma.diagnostics.estimate import STANDARD_ERRORS
from crma.diagnostics.regression_assessment import ERROR_VARIATION
from crma.diagnostics.verdict import HIGHEST_SHOWN
from crma.errors import plural
from crma.io.summary import Summary
from crma.model.model import Model
from crma.tasks.metrics import Metric

HISTORY = "labels-history.json"
LEAST_GAIN, HARM = 0.005, 0.03
MORE, RANDOM_SHARE = 100, 0.5  # labels, of which the page draws this share at random


class Point(TypedDict):
    labels: int
    value: float
    low: float
    high: float
    gain: float | None


def has_seen(run: Path, model: Model) -> bool:
    """Return whether the page has been opened with this very model."""
    return bool(_saved(run).get("model") == model.plan["data"])


def record(run: Path, model: Model) -> list[Point]:
    """Add the run's estimate to those of its earlier models with fewer labels, and return all."""
    summary, saved, points = model.summary, _saved(run), list[Point]()
    rows = [*model.spec.trained_on]
    if estimate := summary["estimate"]:
        labels = summary["target_labels"]
        n_labels = sum(labels["counts"].values()) if labels else 0
        if saved.get("of") == _subject(summary):
            n_kept = len({*rows}.intersection(saved.get("rows", rows)))  # Some may be withdrawn.
            points = [p for p in saved["points"] if p["labels"] < min(n_labels, n_kept + 1)]
        points.append(Point(labels=n_labels, gain=labels["gain"] if labels else 0, **estimate))
    content = {"model": model.plan["data"], "of": _subject(summary), "points": points, "rows": rows}
    files.write(run / HISTORY, files.json_bytes(content), shared=True)
    return points


def _saved(run: Path) -> dict[str, Any]:
    with suppress(OSError, TypeError, ValueError):  # It only serves a chart.
        return dict(json.loads((run / HISTORY).read_bytes()))
    return {}


def described(points: list[Point], summary: Summary, n_left: int) -> dict[str, Any]:
    """Return the points for a chart, each with its figures in words, and a forecast."""
    if not (points and (verdict := summary["verdict"])):
        return {"title": "", "points": [], "forecast": ""}
    metric = METRICS.get(verdict["metric"], Metric)
    highest = HIGHEST_SHOWN if metric.higher_is_better else math.inf

    def shown(score: float) -> str:
        return metric.shown(min(score, highest))

    first, now, sentences = points[0], points[-1], []
    if now["labels"] > first["labels"] == 0:
        if (gain := now["gain"]) is None:
            sentences.append("The first estimate used no labels, so it may have been too good.")
        elif (revised := max(now["value"] - gain, 0)) < first["low"]:
            sentences.append(
                f"The labels show that the first estimate, {shown(first['value'])}, was too good. "
                "The chart has what that model more likely scored."
            )
            low, high = max(now["low"] - gain, 0), max(now["high"] - gain, 0)
            points = [first | {"value": revised, "low": low, "high": high}, *points[1:]]
    if n_left:
        sentences += [*_of_gain(points), _of_width(now, metric, min(n_left, MORE))]
    return {
        "title": getattr(metric, "title", verdict["metric"]),
        "points": [
            point
            | {
                "text": shown(point["value"]),
                "ends": [shown(point["low"]), metric.shown(point["high"])],
            }
            for point in points
        ],
        "forecast": " ".join(sentences),
    }


def _subject(summary: Summary) -> list[Any]:
    verdict = summary["verdict"]
    return [summary["data"]["target"].get("fingerprint"), verdict and verdict["metric"]]


def _of_gain(points: list[Point]) -> list[str]:
    """Each doubling of the labels brings about as much as the last, or less."""
    now = points[-1]
    earlier = [p for p in points if 2 * p["labels"] <= now["labels"] and p["gain"] is not None]
    if not (now["labels"] and earlier) or now["gain"] is None:
        return []
    n_labels, gain = now["labels"] - earlier[-1]["labels"], now["gain"] - (earlier[-1]["gain"] or 0)
    last = f"The last {plural(n_labels, 'label')}"
    if gain < -HARM:
        return [f"{last} lowered the score by an estimated {-100 * gain:.1f} points. Check them."]
    if (gain := min(gain, now["value"] - earlier[-1]["value"])) < LEAST_GAIN:
        return [f"{last} hardly changed the score, so more would mainly measure it."]
    return [
        f"{last} added an estimated {100 * gain:.1f} points, and {now['labels']:,} more would "
        "likely add less than that."
    ]


def _of_width(now: Point, metric: type[Metric], n_more: int) -> str:
    """The present interval is worth some number of random labels, to which more are added."""
    value, margin = now["value"], max((now["high"] - now["low"]) / 2, 1e-12)
    deviation = (
        math.sqrt(max(value * (1 - value), margin))
        if metric.higher_is_better
        else ERROR_VARIATION * value
    )
    worth = (STANDARD_ERRORS * deviation / margin) ** 2
    narrower = margin * math.sqrt(worth / (worth + RANDOM_SHARE * n_more))
    if not metric.is_mean_over_samples:
        return "More labels would narrow the interval, most of all those of the rarest class."
    before, after = (
        f"±{100 * x:.1f} points" if metric.higher_is_better else f"±{metric.shown(x)}"
        for x in (margin, narrower)
    )
    if before == after:
        return f"More labels would hardly narrow the interval of {before}."
    return (
        f"{plural(n_more, 'more label')} would narrow the interval from {before} to about {after}."
    )
