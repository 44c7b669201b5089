"""Scores of a result against the truth, and comparison of one network with another."""
