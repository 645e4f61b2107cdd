"""A review in, a verdict out."""
