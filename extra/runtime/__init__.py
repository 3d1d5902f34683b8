"""Devices, compilers, and the table of patches to tinygrad."""
