"""Turn a float graph into a fixed-point one, and measure what that costs."""
