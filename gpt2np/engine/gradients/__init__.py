"""Gradients of a metric, and the estimates that are made from them."""
