"""skada's shallow methods beside crma on a table, with each domain as the target in turn.

    PEERS_PYTHON benchmarks/peers/tables.py gas_drift.csv --domain batch --label gas

skada gets pooled sources, standardised columns with gaps filled by the mean, and a logistic
regression. Times are those of the fit alone, with the libraries imported and the table in memory.
"""

import argparse
import time
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
import skada
from sklearn.linear_model import LogisticRegression

import crma

METHODS = {
    "CORAL": skada.CORAL,
    "linear OT": skada.LinearOTMapping,
    "subspace alignment": skada.SubspaceAlignment,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    parser.add_argument("--domain", default="domain")
    parser.add_argument("--label", default="label")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.read_csv(given.table, na_values="?")
    x = table.drop(columns=[given.domain, given.label])
    x = ((x - x.mean()) / x.std()).fillna(0).to_numpy()
    y, found = pd.factorize(table[given.label])[0], defaultdict(list)
    for target in table[given.domain].unique():
        own = (table[given.domain] == target).to_numpy()
        domain = np.where(own, -1, 1)
        for name, method in METHODS.items():
            start = time.perf_counter()
            model = method(base_estimator=LogisticRegression(max_iter=1000))
            model.fit(x, np.where(own, -1, y), sample_domain=domain)
            right = model.predict(x[own], sample_domain=domain[own]) == y[own]
            found[f"skada {name}"].append((right.mean(), time.perf_counter() - start))
        for name, options in {"crma, only=linear": {"only": "linear"}, "crma": {}}.items():
            start, layout = time.perf_counter(), {"domain": given.domain, "label": given.label}
            model = crma.adapt(table, target, quiet=True, report=False, **layout | options)
            seconds = time.perf_counter() - start
            found[name].append((model.evaluate(table[own]).accuracy, seconds))
    for name, each in found.items():
        print("{}: {:.1%} in {:.2f} s a target".format(name, *np.mean(each, axis=0)))


if __name__ == "__main__":
    main()
