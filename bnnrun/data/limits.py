"""Sizes past which users' data is refused. docs/own-data.md states them."""

MOST_COLUMNS = 10_000
MOST_CATEGORIES = 10_000  # in one column
MOST_INPUTS = 100_000  # of a row, once its categories are one-hot
MOST_CLASSES = 10_000
MOST_TARGETS = 100
LARGEST_SIDE = 1024  # of the images that a network is given
MOST_PIXELS = 80_000_000  # of an image file
LARGEST_VALUE = 1e150  # whose square is still finite
