"""Splits, preprocessing and augmentation."""
