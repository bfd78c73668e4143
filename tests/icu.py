"""Made-up intensive care stays, with a risk of death and a skewed length of stay."""

import numpy as np
import pandas as pd


def stays(seed, rows=300, longer=0.0):
    """Each patient has two stays. `longer` is added to the logarithm of their lengths."""
    rng = np.random.default_rng(seed)
    age, lactate = rng.normal(62, 14, rows).round(), rng.lognormal(0.5, 0.5, rows).round(1)
    log_odds = -2.3 + 0.07 * (age - 62) + 2 * np.log(lactate / 1.6)
    return pd.DataFrame(
        {
            "patient": [f"{seed}-{row // 2}" for row in range(rows)],
            "age": age,
            "lactate": lactate,
            "sex": rng.choice(["F", "M"], rows),
            "died": np.where(rng.logistic(size=rows) < log_odds, "yes", "no"),
            "days": np.exp(2.5 + 0.4 * log_odds + longer + rng.normal(0, 0.25, rows)).round(1),
        }
    )


def hospitals(rows=300):
    names = ("north", "south", "east", "west")
    return pd.concat(stays(seed, rows).assign(hospital=name) for seed, name in enumerate(names))
