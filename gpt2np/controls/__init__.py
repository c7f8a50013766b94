"""Holding saved rows to the reference, as a run ends and in `check --replay`. It never uses the engine."""
