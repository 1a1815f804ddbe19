"""Turn a planned graph into native code for one CPU."""
