"""Convolutions, direct and by Winograd's method."""
