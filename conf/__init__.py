"""Hydra's config groups, installed as the package bnnrun_conf."""
