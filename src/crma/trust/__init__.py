"""How far to trust a model: its estimated accuracy, and the samples that it should doubt."""
