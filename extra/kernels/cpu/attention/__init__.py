"""Attention that never holds its matrix of scores."""
