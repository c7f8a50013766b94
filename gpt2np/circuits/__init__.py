"""Nodes, scopes and circuits, as text and as data."""
