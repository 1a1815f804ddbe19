"""Compile a TFLite model for an Arm Linux board, emulate it, deploy it and compare the two."""
