"""The published study of three heads, as one audit."""
