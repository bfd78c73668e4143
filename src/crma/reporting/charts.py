"""Compute the geometry of the report's charts. Their text is in the page, so that it can wrap."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

Data = dict[str, Any]

# Okabe and Ito's colours, and three of Paul Tol's. Each has a shape, so none relies on its colour.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"),
    *("#d55e00", "#332288", "#999933", "#882255", "#777777"),
)
_CIRCLE, _SQUARE = "m-9 0a9 9 0 1 0 18 0a9 9 0 1 0-18 0z", "m-8-8h16v16h-16z"
_UP, _DOWN, _DIAMOND = "m0-11l11 19h-22z", "m0 11l11-19h-22z", "m0-12l10 12-10 12-10-12z"
SHAPES = (
    *(_CIRCLE, _SQUARE, _UP, _DIAMOND, _DOWN),
    *("m-4-11h8v7h7v8h-7v7h-8v-7h-7v-8h7z", "m-11 0l19-11v22z", "m11 0l-19-11v22z"),
    *("m-12-5h24v10h-24z", "m-5-12h10v24h-10z"),
)
CROSS = "m-8-8l16 16m0-16l-16 16"
WIDE, HIGH, MARGIN = 1000, 750, 25  # of a map, in its own units
MOST_CONFUSED = 16  # A confusion matrix with more classes would not fit the page.


class Layer(NamedTuple):
    name: str
    colour: str
    shape: str
    style: str  # `source`, `target` or `cross`
    path: str


def by_domain(maps: Data, stage: str, names: Sequence[str]) -> list[Layer]:
    """Return a layer for each domain. Sources that are too many to tell apart share one."""
    apart = len(names) <= len(COLOURS)
    places = _grouped([m if apart else min(m, 0) for m in maps["domains"]], maps[stage])
    sources = [
        _layer(name, COLOURS[m], SHAPES[m], "source", places[m])
        for m, name in enumerate(names if apart else [f"all {len(names)} sources"])
    ]
    return [*sources, _layer("the target", "#000", CROSS, "cross", places[-1])]


def by_class(maps: Data, stage: str) -> list[Layer]:
    styles = ["target" if domain < 0 else "source" for domain in maps["domains"]]
    places = _grouped([*zip(maps["labels"], styles, strict=True)], maps[stage])
    return [
        _layer(name, COLOURS[k], SHAPES[k], style, places[k, style])
        for style in ("source", "target")
        for k, name in enumerate(maps["classes"])
    ]


def _grouped(keys: Sequence[Any], places: Sequence[Sequence[float]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, place in zip(keys, places, strict=True):
        groups[key].append(place)
    return groups


def _layer(name: str, colour: str, shape: str, style: str, places: list[Any]) -> Layer:
    wide, high = WIDE - 2 * MARGIN, HIGH - 2 * MARGIN
    path = "".join(f"M{MARGIN + wide * x:.0f} {MARGIN + high * y:.0f}{shape}" for x, y in places)
    return Layer(name, colour, shape, style, path)


def width(share: float) -> str:
    return f"{min(max(float(share), 0), 1):.1%}"


def line(points: Sequence[Sequence[float]], steps: int, low: float, high: float) -> str:
    """Return an SVG path through the points (step, value), in a square of side 100."""
    span = (high - low) or 1
    places = [f"{100 * x / steps:.1f} {100 - 100 * (y - low) / span:.1f}" for x, y in points]
    return f"M{'L'.join(places)}h0"


def axis_top(shares: Sequence[float]) -> float:
    """Return a round end for an axis from 0, so that small risks do not crowd in its corner."""
    return next(top for top in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1) if top >= max(shares))


def axis_ends(values: Sequence[float]) -> tuple[float, float]:
    """Return round ends for an axis that holds the values."""
    step = 10 ** math.floor(math.log10((max(values) - min(values)) / 2 or 1))
    return math.floor(min(values) / step) * step, (math.floor(max(values) / step) + 1) * step


def over_time(curves: Data, name: str) -> Data | None:
    """Return each source's line in one of the training curves, all on one scale."""
    curve = curves.get(name, ())  # It holds pairs of a step and every source's figure.
    if len({tuple(figures) for _, figures in curve}) < 2:
        return None
    steps, rows = zip(*curve, strict=True)
    high = max(map(max, rows))
    by_source = ([*zip(steps, values, strict=True)] for values in zip(*rows, strict=True))
    return {"lines": [line(points, curves["steps"], 0, high) for points in by_source], "high": high}


def confusion(counts: dict[str, dict[str, int]]) -> Data:
    """Return the matrix of all classes or, if they are many, of those most often confused."""
    errors = Counter({(a, b): n for a, row in counts.items() for b, n in row.items() if a != b})
    names = sorted(
        {*counts, *(b for _, b in errors)},
        key=lambda name: name.zfill(20) if name.isdigit() else name,
    )
    ranked = dict.fromkeys([*(name for pair, _ in errors.most_common() for name in pair), *names])
    kept = set(list(ranked)[:MOST_CONFUSED])
    shown, cut = [name for name in names if name in kept], len(names) > MOST_CONFUSED
    rows = {}
    for name in (name for name in shown if name in counts):
        row, total = [counts[name].get(other, 0) for other in shown], sum(counts[name].values())
        rows[name] = [(n, n / total) for n in row + [total - sum(row)] * cut]
    return {"names": shown, "rows": rows, "cut": cut, "worst": errors.most_common()}
