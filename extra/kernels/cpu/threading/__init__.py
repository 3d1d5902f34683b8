"""The pool of threads that runs the kernels."""
