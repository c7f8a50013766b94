"""Sweeps: the effect of replacing each node or edge alone. Start at run.py."""
