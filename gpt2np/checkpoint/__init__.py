"""Model files: finding, downloading, verifying and reading them. Nothing here imports numba."""
