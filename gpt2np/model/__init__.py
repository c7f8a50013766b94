"""The forward pass: its ops, and the loops that record it, plan it, run it and run it backward.

`forward.py` is the pass itself. `steps.py` and `tracing.py` record it as steps, `planner.py` chooses their
rows, and `execution.py` and `backward.py` run them. `run.py` is the cursor that users step through a pass.
The example in `engine/__init__.py` defines the words used here: cell, row, own row, stop, unit and swap.
"""
