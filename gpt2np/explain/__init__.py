"""Explaining a part: activations, the lens, attention, weights, attribution and generation."""
