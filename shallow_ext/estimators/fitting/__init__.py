"""Fitting an RBF network to a table."""
