"""The kernels. Each takes the number of its `program`, its pointers, and last its sizes `s`, which are constants.

A pointer may be None, and may point at any type of float: values are float32 in between. No kernel uses an atomic
operation, so every sum has a fixed order.
"""
