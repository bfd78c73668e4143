"""The paper's Figures 4 and 5, from a study's finished runs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from crma import files
from crma.benchmark.domains import subsample
from crma.benchmark.grid import Grid
from crma.benchmark.plan import LAMBDAS
from crma.benchmark.results import Results
from crma.data.raw import RawDomain
from crma.methods import Method
from crma.model import loading
from crma.model.model import Model
from crma.progress import Reporter
from crma.reporting.maps import tsne_positions
from crma.training.inference import outputs

PANELS = ("source-only", "IntraDA", "InterDA", "AST", "IntraDA + InterDA + AST")
POINTS = 500  # from the sources together, and from the target
COLOURS = ("#d55e00", "#0072b2")  # which colour-blind readers can tell apart
MIN_RANGE = 5  # points of accuracy on the axis. A narrower range makes noise look like a trend.


def lambda_sweep(results: Results, path: Path) -> None:
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    several = len(results.targets) > 1
    for i, name in enumerate([*results.targets, "Mean"] if several else results.targets):
        scores = [line.scores[i] for line in results.lines]
        is_main = i == len(results.targets) or not several
        axes.errorbar(
            list(map(str, LAMBDAS)),
            [score.mean for score in scores],
            [score.std or 0 for score in scores],
            marker="o",
            label=_escaped(name),
            **({"color": "black"} if is_main else {"alpha": 0.7, "linewidth": 1, "markersize": 3}),
        )
    low, high = axes.get_ylim()
    margin = max(0, MIN_RANGE - (high - low)) / 2
    limits = (low - margin, min(high + margin, 100.2))
    axes.set(xlabel="λ in Eq. 9", ylabel=results.measure, ylim=limits)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    _save(figure, path)


def tsne_panels(grid: Grid, target: str, path: Path, reporter: Reporter) -> None:
    """Draw the last layer's inputs for the sources and the target, under each component."""
    figure = Figure(figsize=(15, 3.5), layout="constrained")
    rows = {row.title: row for row in grid.rows}
    sources = [split.source for name, split in grid.domains.items() if name != target]
    drawn = [subsample(source, -(-POINTS // len(sources))) for source in sources]
    drawn.append(subsample(grid.domains[target].test, POINTS))
    legend = ("sources", _escaped(f"target: {target}"))
    for axes, title in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        run = grid.folder(target, rows[title], grid.seeds[0])
        model = loading.load(run, grid.settings[0].device)
        features = [_hidden_features(model, raw, reporter) for raw in drawn]
        embedded = np.array(tsne_positions(np.concatenate(features)))
        sides = np.split(embedded, [sum(map(len, features[:-1]))])
        for points, colour, name in zip(sides, COLOURS, legend, strict=True):
            axes.scatter(*points.T, s=6, color=colour, alpha=0.6, linewidths=0, label=name)
        axes.set(title=title, xticks=[], yticks=[])
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False, markerscale=3)
    _save(figure, path)


def _hidden_features(model: Model, raw: RawDomain, reporter: Reporter) -> NDArray[np.float32]:
    """Batch norm has the target's statistics, as in prediction."""
    assert isinstance(model.classifier, Method)  # as every row of the ablation is
    network, preprocessor = model.classifier.network, model.spec.preprocessor
    values = preprocessor.read(raw, model.read_context(reporter)).x
    batch_size = preprocessor.inference_batch_size
    return outputs(network, lambda x: network.heads.hidden(network.features(x)), values, batch_size)


def _escaped(name: str) -> str:
    """matplotlib reads mathematics between dollar signs, and hides a label that starts with `_`."""
    return name.replace("$", r"\$").lstrip("_")


def _save(figure: Figure, path: Path) -> None:
    with files.atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=120)
