"""t-SNE maps of the same source and target samples, before and after adaptation.

Only a network has features that adaptation moves. An ensemble has just class scores, whose map sets
the training samples apart however good the model is, so for an ensemble both maps show the inputs.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.methods.base import Method
from crma.methods.ensemble import Ensemble
from crma.reporting.finished_run import FinishedRun

CLASSES = 10  # Only the commonest are drawn, as more could not be told apart.
TARGET_POINTS, SOURCE_POINTS = 160, 280  # More marks would hide each other.
LEAST_POINTS = 12  # Fewer have no neighbourhoods to show.
ITERATIONS, ANGLE = 400, 0.7  # These are coarser than scikit-learn's defaults, to save time.
PERPLEXITY, JITTER = 25, 1e-3  # about a class's share of the points, and too little noise to see


def before_and_after(run: FinishedRun) -> dict[str, Any] | None:
    data, classifier = run.data, run.model.classifier
    is_crowded = data.n_classes > CLASSES
    classes = sorted(run.commonest(CLASSES) if is_crowded else range(data.n_classes))
    rng, rows = np.random.default_rng(0), run.shuffled
    rows = rows[np.isin(run.labels[rows], classes)][:TARGET_POINTS]
    values, labels = [data.target.values[rows]], [run.labels[rows]]
    for source in data.sources:
        rows = rng.permutation(source.rows[np.isin(source.y, classes)])
        rows = rows[: -(-SOURCE_POINTS // len(data.sources))]
        values.append(source.values[rows])
        labels.append(source.labels[rows])
    points = np.concatenate(values)
    if len(points) < LEAST_POINTS:
        return None

    def layout(model: object) -> list[list[float]]:
        if isinstance(model, Method):
            return tsne_positions(run.outputs(model, model.representation, points))
        return tsne_positions(run.preprocessor.sketch(points).numpy())

    network = classifier.lone_network() if isinstance(classifier, Ensemble) else classifier
    unadapted = run.unadapted if network else None
    before = layout(unadapted)
    return {
        "classes": [data.task.classes[k] for k in classes],
        "labels": np.searchsorted(classes, np.concatenate(labels)).tolist(),
        "domains": [m for m, part in enumerate(labels, -1) for _ in part],  # The target is -1.
        "before": before,
        "after": layout(network) if network else before,
        "before_is": "features" if isinstance(unadapted, Method) else "inputs",
        "after_is": "features" if network else "inputs",
    }


def tsne_positions(vectors: NDArray[Any]) -> list[list[float]]:
    """Return each vector's t-SNE position in a square from 0 to 1."""
    from sklearn.manifold import TSNE

    # scikit-learn's t-SNE crashes the process on a layout of NaNs, which is how it would start
    # from samples that are all alike. Centring and a little noise rule that out.
    x = np.nan_to_num(vectors).astype(np.float64)
    x -= x.mean(0)
    x = x / (x.std() + 1e-12) + JITTER * np.random.default_rng(0).standard_normal(x.shape)
    perplexity = min(PERPLEXITY, len(x) / 4)
    tsne = TSNE(perplexity=perplexity, max_iter=ITERATIONS, angle=ANGLE, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        places = tsne.fit_transform(np.pad(x, ((0, 0), (0, 1))).astype(np.float32)).astype(float)
    return ((places - places.min(0)) / (np.ptp(places, axis=0) + 1e-12)).round(3).tolist()
