"""Replacements as data, and scoring many conditions at once."""
