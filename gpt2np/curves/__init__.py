"""Curves: how much of the model's score a ranking's top edges recover. Start at run.py."""
