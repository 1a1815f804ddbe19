"""Plan a graph's memory and run its program on the PC."""
