"""Scores a bundle against its source model."""

from edgesdk.calibration.evaluation.comparison import evaluate

__all__ = ["evaluate"]
