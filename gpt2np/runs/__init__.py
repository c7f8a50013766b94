"""What a run found, as data: its rows, its figures, its verdict and its folder. No model is needed."""
