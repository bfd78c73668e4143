"""Why a target sample was labelled, which decides what its label may be used for."""

MEASURE = "measure"  # It was drawn at random, and labelled without seeing the prediction.
IMPROVE = "improve"  # It was picked by its features, as one that would teach much.
CORRECT = "correct"  # The user chose it for its label, most often as the prediction was wrong.
UNKNOWN = "unknown"  # Its file does not say.

PURPOSES = (MEASURE, IMPROVE, CORRECT, UNKNOWN)
