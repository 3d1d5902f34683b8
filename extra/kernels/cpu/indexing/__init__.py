"""Picking rows by index, and the scatter that is its gradient."""
