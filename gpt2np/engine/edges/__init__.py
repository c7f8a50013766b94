"""Conditions on edges: each receiver reads some senders live, and the rest from a donor."""
