"""The tests of a circuit, sweeps and searches."""
