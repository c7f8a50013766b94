"""Audits: the four tests of a circuit. Start at run.py."""
