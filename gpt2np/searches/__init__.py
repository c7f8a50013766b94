"""Searches: finding a circuit on some prompts, and testing it on others. Start at run.py."""
