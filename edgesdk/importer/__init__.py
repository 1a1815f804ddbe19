"""TFLite to graph."""
