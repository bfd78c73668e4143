"""The paper's Figures 4 and 5, from a study's finished runs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from crma import files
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


def lambda_sweep(results: Results, path: Path) -> None:
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    several = len(results.targets) > 1
    for at, name in enumerate([*results.targets, "Mean"] if several else results.targets):
        figures = [line.figures[at] for line in results.lines]
        bold = at == len(results.targets) or not several
        axes.errorbar(
            list(map(str, LAMBDAS)),
            [each.mean for each in figures],
            [each.spread or 0 for each in figures],
            marker="o",
            label=_plain(name),
            **({"color": "black"} if bold else {"alpha": 0.7, "linewidth": 1, "markersize": 3}),
        )
    low, high = axes.get_ylim()
    margin = max(0, 5 - (high - low)) / 2  # a narrower range would make noise look like a trend
    axes.set(
        xlabel="λ in Eq. 9", ylabel="Accuracy, %", ylim=(low - margin, min(high + margin, 100.2))
    )
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    _save(figure, path)


def tsne_panels(grid: Grid, target: str, path: Path, reporter: Reporter) -> None:
    """What the last layer sees of the sources and of the target, under each component."""
    figure = Figure(figsize=(15, 3.5), layout="constrained")
    rows = {row.title: row for row in grid.rows}
    sources = [split.source for name, split in grid.domains.items() if name != target]
    for axes, title in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        run = grid.folder(target, rows[title], grid.seeds[0])
        trained = loading.load(run, grid.settings[0].device)
        seen = [_hidden(trained, each, -(-POINTS // len(sources)), reporter) for each in sources]
        groups = [
            np.concatenate(seen),
            _hidden(trained, grid.domains[target].test, POINTS, reporter),
        ]
        flat = np.array(tsne_positions(np.concatenate(groups)))
        parts = np.split(flat, [len(groups[0])])
        for points, colour, name in zip(
            parts, COLOURS, ("sources", f"target: {target}"), strict=True
        ):
            axes.scatter(*points.T, s=6, color=colour, alpha=0.6, linewidths=0, label=_plain(name))
        axes.set(title=title, xticks=[], yticks=[])
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False, markerscale=3)
    _save(figure, path)


def _hidden(
    trained: Model, samples: RawDomain, most: int, reporter: Reporter
) -> NDArray[np.float32]:
    """Batch norm has the target's statistics, as in prediction."""
    assert isinstance(trained.classifier, Method)  # as every row of the ablation is
    context, network = trained.read_context(reporter), trained.classifier.network
    few = samples.take(np.sort(np.random.default_rng(0).permutation(len(samples))[:most]))
    domain = trained.spec.preprocessor.read(few, context)
    values, batch_size = domain.x, trained.spec.preprocessor.inference_batch_size
    return outputs(network, lambda x: network.heads.hidden(network.features(x)), values, batch_size)


def _plain(name: str) -> str:
    """matplotlib reads mathematics between dollar signs, and hides a label that starts with `_`."""
    return name.replace("$", r"\$").lstrip("_")


def _save(figure: Figure, path: Path) -> None:
    with files.atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=120)
