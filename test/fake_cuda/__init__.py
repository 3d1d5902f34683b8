"""A stand-in for NVIDIA's driver, under tinygrad's unchanged CUDA runtime and graph.

    python -m test.fake_cuda SCRIPT [ARG...]
    python -m test.fake_cuda -m MODULE [ARG...]

It checks each launch against what the real machine code needs. Triton's kernels then run in its interpreter, with every
access checked, and tinygrad's own as C. A graph is replayed in a random order that its edges allow. The last line on
stderr counts the launches, as {"triton": N, "other": M}. It cannot show a race inside a kernel, or a compiler's fault.

`TINYFEED_KERNELS` is `triton` unless it is set. `FAKE_CUDA_ARCH` is the architecture, by default 90. With
`FAKE_CUDA_COMPILE=0` no kernel is compiled, which is far quicker for many small ones.
"""
