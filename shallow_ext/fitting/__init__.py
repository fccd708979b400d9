"""Fitting an RBF network to a table, without scikit-learn."""
