"""Plots, printed summaries and the comparison report."""
