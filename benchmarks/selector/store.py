"""Store every candidate's probabilities on every fold and target, so that rules are judged at once.

    python benchmarks/selector/store.py SETS

SETS is the folder that sets.py wrote. Each of a set's first domains is the target in turn, in four
forms. Several processes may share the folder, and what is there already is not run again.
"""

import argparse
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import torch
from filelock import FileLock, Timeout

from crma.config.settings import Settings
from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.io.discovery import find_domains
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import TablePreprocessor
from crma.model.fit_context import FitContext
from crma.model.spec import ModelSpec
from crma.nn.architecture import ADAPTER, Architecture
from crma.pipeline import DataCache, config
from crma.pipeline.prepare import prepare
from crma.progress import Reporter
from crma.selection import PooledData, vectors
from crma.selection.cross_validation import fold_outputs
from crma.tasks.classification import Classification

# As it is; with tilted class shares, and maybe missing classes; with one source; with few rows.
FORMS = ("whole", "tilted", "one-source", "small")
MOST_TARGETS, SOURCE_ROWS, TARGET_ROWS = 4, 5000, 1500


def targets(sets):
    """Yield each set's file with each of its targets."""
    for file in sorted(sets.glob("*.parquet")):
        domains = pl.read_parquet(file, columns=["domain"])["domain"].unique().sort()
        yield from ((file, target) for target in domains[:MOST_TARGETS])


def arrays(file, target):
    """Return the matrices that a run would give its candidates, which are kept beside the sets."""
    kept = file.parent / "arrays" / f"{file.stem}@{target}.npz"
    kept.parent.mkdir(exist_ok=True)
    with FileLock(kept.with_suffix(".lock")):
        if not kept.exists():
            parts = pl.read_parquet(file).partition_by("domain", as_dict=True, include_key=False)
            sources, settings = {k: v for (k,), v in parts.items()}, Settings(task="classification")
            rows = sources.pop(target)
            resolved = config.resolve(find_domains(sources, rows.drop("label"), settings), settings)
            _, data = prepare(resolved, Reporter(quiet=True, mute=True), DataCache())
            np.savez(
                kept,
                x=np.concatenate([source.x for source in data.sources]),
                y=np.concatenate([source.y for source in data.sources]),
                domain=np.repeat(range(len(data.sources)), [*map(len, data.sources)]),
                target=data.target.x,
                truth=data.task.encode(rows["label"].to_list())[data.target.rows],
            )
    return np.load(kept).values()


def task(file, target, form):
    """Return the data, its context and the labels of `PooledData.target` (-1 for a new class)."""
    x, y, domain, values, truth = arrays(file, target)
    rng, n_classes = np.random.default_rng(zlib.crc32(f"{target}{form}".encode())), int(y.max()) + 1
    every = np.arange(len(y))
    sources = [DomainData(x, every[domain == d], y, every, str(d)) for d in np.unique(domain)]
    rows = rng.permutation(len(truth))
    if form == "tilted":
        kept = rng.permutation(np.geomspace(1, 1 / rng.choice([4, 10, 25]), n_classes))
        kept[np.argsort(kept)[: n_classes // 3 * rng.integers(2)]] = 0
        tilted = rows[rng.random(len(rows)) < kept[truth[rows]]]
        rows = tilted if len(tilted) >= 25 else rows
    elif form != "whole":
        sources = [sources[d] for d in rng.permutation(len(sources))[: 2 if form == "small" else 1]]
        rows = rows[: max(60, 2 * n_classes)] if form == "small" else rows
    sources = [source.subsample(SOURCE_ROWS // len(sources), rng) for source in sources]
    rows, classes = rows[:TARGET_ROWS], Classification([*map(str, range(n_classes))])
    spec = ModelSpec(
        method="auto",
        task=classes,
        preprocessor=TablePreprocessor((ColumnSpec("x", "vector"),), {}, widths=[x.shape[1]]),
        architecture=Architecture(ADAPTER),
        source_counts=[],
    )
    is_rare = n_classes == 2 and np.bincount(y).min() < config.RARE_SHARE * len(y)
    settings = Settings(metric="balanced" if is_rare else None)
    settings = config.with_schedule(
        settings, spec.preprocessor, spec.architecture, [*map(len, sources)]
    )
    data = AdaptationData(sources, DomainData(values[rows], np.arange(len(rows))), classes)
    context = FitContext(spec, settings, torch.device("cpu"))
    return data, context, truth[rows][np.random.default_rng(settings.seed).permutation(len(rows))]


def contestants(data, context):
    """Return the pooled data, the candidates and the folds, as a run has them."""
    pooled = PooledData(data, context)
    return pooled, vectors.applicable(pooled), vectors.folds_of(pooled, np.random.default_rng(0))


@torch.no_grad()
def outputs(data, context):
    """Return arrays named PART/CANDIDATE, where a part is the target or a fold's number."""
    pooled, candidates, folds = contestants(data, context)
    parts = dict(enumerate(fold_outputs(candidates, folds, pooled)))
    parts["target"] = {
        name: pooled.on_target(pooled.fit(each)) for name, each in candidates.items()
    }
    return {f"{part}/{name}": p.numpy() for part in parts for name, p in parts[part].items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path)
    sets = parser.parse_args().sets
    (sets / "outputs").mkdir(exist_ok=True)
    for form, (file, target) in product(FORMS, targets(sets)):
        kept = sets / "outputs" / f"{file.stem}@{target}@{form}.npz"
        try:
            with FileLock(kept.with_suffix(".lock"), blocking=False):
                if not kept.exists():
                    np.savez(kept, **outputs(*task(file, target, form)[:2]))
        except Timeout:
            continue


if __name__ == "__main__":
    main()
