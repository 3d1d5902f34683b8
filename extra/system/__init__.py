"""Files, downloads, progress, limits and MPI. Nothing here imports tinygrad."""
