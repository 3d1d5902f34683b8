"""The seam: how a backend's kernels enter tinygrad's graph. It knows no backend by name; see docs/architecture.md."""
