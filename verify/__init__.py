"""Checks against PyTorch and Transformers. Run `python -m verify` from the checkout."""
