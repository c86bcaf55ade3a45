"""CuPy on the shared pool."""
