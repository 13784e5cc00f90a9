"""Loaded by the server that the tests' ranks are forked from, so that each starts at once and draws no plots."""

import gc

import scipy.optimize  # noqa: F401
import sklearn.datasets  # noqa: F401
import torch._dynamo  # noqa: F401

from bnnrun.commands import job

job.plot_run = lambda *arguments: {}
gc.freeze()
gc.set_threshold(200_000)
