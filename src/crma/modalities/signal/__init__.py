"""Signals and sound: as features for any method, or as they are for a network that is trained."""

from crma.modalities.signal.base import SignalPreprocessor
from crma.modalities.signal.features import FeaturePreprocessor
from crma.modalities.signal.raw import WaveformPreprocessor

__all__ = ["FeaturePreprocessor", "SignalPreprocessor", "WaveformPreprocessor"]
