"""The project that `edgesdk demo` runs."""
