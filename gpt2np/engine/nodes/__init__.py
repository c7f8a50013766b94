"""Conditions on nodes: each replaces cells at a site."""
