"""Pretrained encoders: finding them, running them quickly, and caching their embeddings."""
