"""What ships to a board: the C runtime and one Python file."""
