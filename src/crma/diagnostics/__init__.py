"""How far to trust a model: checks of the data, the estimate, calibration and novelty."""
