"""Our operations, and the backends that run them. Users reach them through `extra.nn`; see docs/architecture.md.

The files here hold what all backends share: the checks of arguments, the structure of gradients, and the fusions.
"""

__all__: list[str] = []
