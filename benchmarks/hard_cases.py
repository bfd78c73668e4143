"""`auto` beside `source-only`, on the kinds of data that users really have.

    python benchmarks/hard_cases.py gas_drift.csv --domain batch --label gas --target batch3
    python benchmarks/hard_cases.py pacs --target cartoon --cases skewed,shuffled

Each case is cut from the given set. The target's labels only shape the case, and score it.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import crma
from crma.io import folders

LABEL = "label"


def read(given):
    if given.data.is_file():
        table = pl.read_csv(given.data, infer_schema_length=None).rename({given.label: LABEL})
        table = table.with_columns(pl.col(LABEL).cast(pl.String))
        parts = table.partition_by(given.domain, as_dict=True, include_key=False)
        found = {name: part for (name,), part in parts.items()}
    else:
        listings = {d.name: folders.labelled(folders.list_files(d)) for d in given.data.iterdir()}
        found = {
            name: pl.DataFrame({"image": each.paths(), LABEL: each.labels()})
            for name, each in listings.items()
        }
    mixed = {n: part.sample(fraction=1, shuffle=True, seed=0) for n, part in sorted(found.items())}
    return {name: part.head(given.most) for name, part in mixed.items()}


def thinned(table, shares):
    """The table with only a share of the rows of some classes."""
    kept = pl.col(LABEL).replace_strict(shares, default=1.0, return_dtype=pl.Float64)
    return table.filter(pl.int_range(pl.len()).over(LABEL) < kept * pl.len().over(LABEL))


def made_rare(table, name):
    own = (table[LABEL] == name).sum()
    return thinned(table, {name: 0.02 / 0.98 * (len(table) - own) / max(own, 1)})


def run(sources, target, **options):
    """The model, its predictions, and whether each is right."""
    grouped = any("subject" in source.columns for source in sources.values())
    options |= {"group": "subject"} if grouped else {}
    model = crma.adapt(sources, target.drop(LABEL), quiet=True, **options)
    found = model.predictions(target.drop(LABEL))
    return model, found, found.labels == target[LABEL].to_numpy()


def skewed(run, sources, target, classes):
    """The last class has a twentieth of the first one's share."""
    return (
        sources,
        thinned(target, dict(zip(classes, np.geomspace(1, 0.05, len(classes)), strict=True))),
        None,
    )


def lacking(run, sources, target, classes):
    """The target lacks half of the classes."""
    return sources, target.filter(pl.col(LABEL).is_in(classes[::2])), None


def rare(run, sources, target, classes):
    """One class is 2% of every domain."""
    sources = {name: made_rare(source, classes[0]) for name, source in sources.items()}
    target = made_rare(target, classes[0])
    own = (target[LABEL] == classes[0]).to_numpy()

    def more(auto, plain):
        balanced = run(sources, target, metric="balanced")
        found = (f"{right[own].sum()}" for _, _, right in (plain, auto, balanced))
        estimate, truth = balanced[0].summary["estimated_accuracy"], balanced[0].evaluate(target)
        return (
            f"finds {' / '.join(found)} of {own.sum()} (source-only / auto / balanced); balanced "
            f"accuracy {truth.balanced_accuracy:.1%}, estimated {estimate['value']:.1%}"
        )

    return sources, target, more


def partial_sources(run, sources, target, classes):
    """Only the largest source has the last third of the classes."""
    largest, common = (
        max(sources, key=lambda n: len(sources[n])),
        classes[: -(len(classes) // 3 or 1)],
    )
    cut = {name: source.filter(pl.col(LABEL).is_in(common)) for name, source in sources.items()}
    return cut | {largest: sources[largest]}, target, None


def shuffled(run, sources, target, classes):
    """The largest source's labels are shuffled."""
    name = max(sources, key=lambda n: len(sources[n]))

    def more(auto, plain):
        _, _, right = run({n: source for n, source in sources.items() if n != name}, target)
        ignored = auto[0].summary["auto"]["ignored_sources"]
        return f"{right.mean():.1%} without {name}; no say for {ignored}"

    return sources | {name: sources[name].with_columns(pl.col(LABEL).shuffle(0))}, target, more


def tiny(run, sources, target, classes):
    """A target of 50 samples, and a source of 20."""
    first = next(iter(sources))

    def more(auto, plain):
        on_all = (f"{model.evaluate(target).accuracy:.1%}" for model, _, _ in (plain, auto))
        return f"on the whole domain, {' / '.join(on_all)}"

    return sources | {first: sources[first].head(20)}, target.head(50), more


def unknown(run, sources, target, classes):
    """A tenth of the target is of a class that no source has."""
    own = (target[LABEL] == classes[0]).sum()
    target = thinned(target, {classes[0]: (len(target) - own) / 9 / own})
    new = (target[LABEL] == classes[0]).to_numpy()

    def more(auto, plain):
        flags = auto[1].unfamiliar
        return f"flags {flags[new].mean():.0%} of it, and {flags[~new].mean():.0%} of the rest"

    return {n: s.filter(pl.col(LABEL) != classes[0]) for n, s in sources.items()}, target, more


def repeated(run, sources, target, classes):
    """One source, of 100 subjects with six equal rows each, which --group names."""
    subjects = pl.concat(sources.values()).sample(100, seed=0).with_row_index("subject")
    source = pl.concat([subjects] * 6)

    def more(auto, plain):
        model, _, right = run({"all": source.drop("subject")}, target)
        estimate = model.summary["estimated_accuracy"]["value"]
        return f"without --group, it scores {right.mean():.1%} and estimates {estimate:.1%}"

    return {"all": source}, target, more


CASES = {
    f.__name__: f
    for f in (skewed, lacking, rare, partial_sources, shuffled, tiny, unknown, repeated)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--domain", default="domain")
    parser.add_argument("--label", default=LABEL)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--most", type=int, default=10**9, help="rows of each domain")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sources, seeded = read(given), partial(run, seed=given.seed)
    target = sources.pop(given.target)
    classes = sorted(target[LABEL].unique())
    print("| Case | `source-only` | `auto` | Estimate | Besides |\n|---|---|---|---|---|")
    for name in given.cases.split(","):
        *task, more = CASES[name](seeded, sources, target, classes)
        plain, auto = seeded(*task, method="source-only"), seeded(*task)
        found = {k: 100 * v for k, v in auto[0].summary["estimated_accuracy"].items()}
        print(
            f"| {name} | {100 * plain[2].mean():.1f} | {100 * auto[2].mean():.1f} | "
            f"{found['value']:.0f} ({found['low']:.0f} to {found['high']:.0f}) | "
            f"{more(auto, plain) if more else ''} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
