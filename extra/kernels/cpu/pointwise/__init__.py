"""Activations, and the arithmetic and the views between the other kernels."""
