"""Compile a TFLite model for an Arm Linux board, emulate it, deploy it and compare the two."""

__version__ = "0.1.0"
