"""Predicting a number: cross-validate regressors on the sources, and keep what works."""
