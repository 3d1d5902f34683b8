"""CPU kernels in C, as nodes of tinygrad's graph. Users reach them through `extra.nn`; see docs/architecture.md."""

__all__: list[str] = []
