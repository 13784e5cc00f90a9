import numpy as np
import pytest
import torch

from bnnrun.data.schema import Target
from bnnrun.data.splits import Split
from bnnrun.evaluation.conformal import conformal_limit, fewest_units
from bnnrun.evaluation.scoring import standard_error
from bnnrun.likelihoods.base import Level
from bnnrun.likelihoods.categorical import Categorical
from bnnrun.likelihoods.gaussian import Gaussian


def test_the_limit_is_the_conformal_rank():
    scores = torch.arange(1.0, 40.0).flip(0)
    assert [conformal_limit(scores, torch.arange(39), share) for share in (0.5, 0.9, 0.95)] == [
        (20, True),
        (36, True),
        (38, True),
    ]
    assert [fewest_units(share) for share in (0.8, 0.9, 0.95, 0.99)] == [4, 9, 19, 99]
    assert conformal_limit(scores[:18], torch.arange(18), 0.95) == (39, False)


def test_a_new_group_is_covered_at_the_level_though_rows_are_many_and_groups_few():
    unit, covered = torch.arange(10).repeat_interleave(30), []
    for _ in range(400):
        scores = (torch.randn(10)[unit] + 0.1 * torch.randn(300)).abs()
        covered.append((torch.randn(200).abs() <= conformal_limit(scores, unit, 0.8)[0]).float().mean())
    assert 0.79 < np.mean(covered) < 0.86  # counting rows gives 0.74


def sample_of_classes():
    y = (torch.rand(600, 1) < 0.2).long()
    return Categorical(Target(classes=["a", "b"])), 3 * (torch.eye(2)[y[:, 0]] + torch.randn(600, 2)), y


def sample_of_numbers():
    likelihood, signal = Gaussian(Target(classes=None), 0.7), torch.randn(600, 1)
    return likelihood, likelihood.link(signal), (signal + torch.randn(600, 1)).double()


@pytest.mark.parametrize("sample", [sample_of_classes, sample_of_numbers])
def test_standard_errors_are_the_spread_over_fresh_samples(sample):
    figures, claimed = [], []
    for _ in range(200):
        likelihood, draws, y = sample()
        predictive = likelihood.predictive(draws[None, None])
        summary = predictive.summary([Level(0.95)]) | predictive.scores(y)
        metrics, influences = likelihood.metrics(summary, y), likelihood.influences(summary, y)
        figures.append([metrics[name] for name in likelihood.headline])
        claimed.append([standard_error(influences[name], Split.whole(y, y)) for name in likelihood.headline])
    assert np.mean(claimed, axis=0) == pytest.approx(np.std(figures, axis=0), rel=0.15, abs=1e-6)


def test_a_standard_error_counts_groups_and_stretches_of_time():
    means, rows = torch.randn(10, dtype=torch.float64), torch.arange(500)
    values, of_ten = means[rows // 50], means.std().item() / 10**0.5
    assert standard_error(values, Split(rows, rows, values, unit=rows // 50, grouped=True)) == pytest.approx(of_ten)
    assert standard_error(values, Split(rows, rows, values, time=rows.double())) == pytest.approx(of_ten)
    assert standard_error(torch.ones(8), Split.whole(rows[:8]), is_share=True) == pytest.approx(0.1)
