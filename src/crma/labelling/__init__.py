"""The local page on which a person labels target samples, and retrains the model."""
