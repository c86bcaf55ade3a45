"""Numba on the shared pool."""
