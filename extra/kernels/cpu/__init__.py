"""The backend for CPUs: kernels in C, each beside the Python that binds it, in a folder for each family."""
