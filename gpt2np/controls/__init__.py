"""Comparing saved rows with the reference, as a run ends and in `check --replay`. It never uses the engine.

`sampling.py` and `budget.py` choose the rows, `labels.py` reads what a row means, and `comparing.py` judges
it. `running/controls.py` calls them at the end of every run.
"""
