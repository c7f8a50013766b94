"""Prompts: reading, tokenising, named positions, reference pools and built-in tasks."""
