"""Learning from the target samples that a user has labelled."""
