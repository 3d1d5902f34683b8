"""Softmax, and attention that never holds its matrix of scores."""
