"""The random numbers that tinygrad draws, bit for bit."""
