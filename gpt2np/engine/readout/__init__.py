"""From the final stream to scores."""
