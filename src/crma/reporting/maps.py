"""t-SNE maps of the same source and target samples, before and after adaptation."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.methods.base import Method
from crma.methods.ensemble import WeightedEnsemble
from crma.reporting.evidence import Evidence

CLASSES = 10  # the commonest. More could not be told apart.
TARGET_POINTS, SOURCE_POINTS, LEAST_POINTS = 160, 280, 12
ROUNDS = 400


def of(evidence: Evidence) -> dict[str, Any] | None:
    data, classifier = evidence.data, evidence.model.classifier
    classes = sorted(
        {*evidence.commonest(CLASSES)} if data.n_classes > CLASSES else range(data.n_classes)
    )
    rng, rows = np.random.default_rng(0), evidence.shuffled
    rows = rows[np.isin(evidence.labels[rows], classes)][:TARGET_POINTS]
    values, labels = [data.target.values[rows]], [evidence.labels[rows]]
    for source in data.sources:
        own = rng.permutation(source.rows[np.isin(source.y, classes)])
        own = own[: -(-SOURCE_POINTS // len(data.sources))]
        values.append(source.values[own])
        labels.append(source.labels[own])
    points = np.concatenate(values)
    if len(points) < LEAST_POINTS:
        return None
    twin = evidence.unadapted
    before = (
        evidence.outputs(twin, twin.representation, points)
        if isinstance(twin, Method)
        else evidence.model.spec.preprocessor.sketch(points).numpy()
    )
    blended = isinstance(classifier, WeightedEnsemble) and not classifier.lone_network()
    return {
        "classes": [evidence.data.task.classes[k] for k in classes],
        "labels": np.searchsorted(classes, np.concatenate(labels)).tolist(),
        "domains": [at - 1 for at, own in enumerate(labels) for _ in own],  # -1 for the target
        "before": placed(before),
        "after": placed(evidence.outputs(classifier, classifier.representation, points)),
        "before_is": "features" if isinstance(twin, Method) else "inputs",
        "after_is": "scores" if blended else "features",
    }


def placed(vectors: NDArray[Any]) -> list[list[float]]:
    """Each vector's place in a square from 0 to 1."""
    from sklearn.manifold import TSNE

    # scikit-learn's t-SNE crashes the process on a layout of NaNs, which is how it would start
    # from samples that are all alike. Centring and a little noise rule that out.
    x = np.nan_to_num(vectors).astype(np.float64)
    x -= x.mean(0)
    x = x / (x.std() + 1e-12) + 1e-3 * np.random.default_rng(0).standard_normal(x.shape)
    tsne = TSNE(perplexity=min(25, len(x) / 4), max_iter=ROUNDS, angle=0.7, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        places = tsne.fit_transform(np.pad(x, ((0, 0), (0, 1))).astype(np.float32)).astype(float)
    return ((places - places.min(0)) / (np.ptp(places, axis=0) + 1e-12)).round(3).tolist()
