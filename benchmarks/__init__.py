"""Timings beside the peers. Run `make benchmark` from the checkout."""
