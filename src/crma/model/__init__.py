"""The trained model: what it is made of, how it predicts, and how it is saved and exported."""
