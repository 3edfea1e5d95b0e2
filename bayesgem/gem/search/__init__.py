"""Scores of parent sets, the paper's greedy search and the posterior over graphs."""
