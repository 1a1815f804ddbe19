"""Halide algorithms and schedules, one operator family a module. Each registers itself with `launch.lowers`."""
