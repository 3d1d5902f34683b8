"""Kernels that prepare batches on the host."""
