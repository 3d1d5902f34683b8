"""The backend for NVIDIA GPUs from sm_80 on. Its kernels are in Triton, in `device/`, and the files here bind them.

Only the processes that compile import Triton or `device/`, so a run with warm caches imports neither.
"""
