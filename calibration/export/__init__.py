"""From a float model to a TFLite file in the standard int8 scheme."""

from edgesdk.calibration.export.recipe import export_int8

__all__ = ["export_int8"]
