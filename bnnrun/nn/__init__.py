"""Stochastic layers and the BGD optimizer, usable without the runner."""
