"""Pretrained encoders: finding them, running them quickly, and keeping what they computed."""
