"""Writes a function of Tensors as an ONNX file, by running it on a stand-in that records each operation.

So no forward pass is written a second time, and a model is exported as it is or else refused.
"""

from extra.nets.export.graph import UnsupportedError
from extra.nets.export.writing import to_onnx

__all__ = ["UnsupportedError", "to_onnx"]
