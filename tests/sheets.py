"""Small tables that a network learns in a few steps."""

import numpy as np
import pandas as pd

FAST = {"steps": 5, "batch_size": 16, "device": "cpu", "quiet": True}
FAST_FLAGS = "--steps 5 --batch-size 16 --device cpu"


def clinic(seed, rows=80):
    """Patients who are ill if their score is high, or less high on the east ward."""
    rng = np.random.default_rng(seed)
    ill, ward = rng.random(rows) < 0.5, rng.choice(["east", "west", "süd"], rows)
    score = (4 * ill - 2 * (ward == "east") + rng.normal(seed / 5, 0.5, rows)).round(2)
    return pd.DataFrame(
        {
            "Patient ID": [f"P{seed}{row:03}" for row in range(rows)],
            "Score": score,
            "Income": rng.lognormal(9, 2, rows).round(1),
            "Weight": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(50, 99, rows)),
            "Ward": ward,
            "Seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D"),
            "Form": "B",
            "Result": np.where(ill, "ill", "well"),
        }
    )


def clinics():
    return pd.concat([clinic(at).assign(Site=name) for at, name in enumerate("abc")])
