import shutil

import pandas as pd
import pytest
import torch
from helpers import assert_identical, assert_same_run, bnnrun, interrupt_at, prepare, refused, result_of, train
from torch import nn

from bnnrun.evaluation.continual import continual_figures
from bnnrun.evaluation.pruning import Pruner
from bnnrun.nn.mean_field import MeanField

STREAM = ["dataset=digits", "dataset.tasks=3", "trainer.epochs=3", "trainer.draws=4"]


def test_mean_accuracy_and_forgetting_by_hand():
    figures = continual_figures([[0.9, 0.95, 0.1], [0.7, 0.8, 0.1], [0.5, 0.7, 0.9]])
    assert (figures["mean_accuracy"], figures["forgetting"]) == pytest.approx((0.7, (0.4 + 0.1) / 2))


@pytest.mark.renders
def test_a_permuted_stream_learns_each_task_in_turn_and_resumes():
    settings = [*STREAM, "dataset.stream=permuted"]
    run = train(*settings)
    result = result_of(run)
    accuracy = torch.tensor(result["continual"]["accuracy"])
    assert accuracy.diag().min() > 0.8 and accuracy.triu(1).max() < 0.35
    assert result["test"]["accuracy"] == pytest.approx(result["continual"]["mean_accuracy"])
    interrupt_at(150, *settings)
    assert_same_run(train(*settings, name="stopped"), run)
    assert bnnrun("report") == 0 and (run / "plots/continual.png").exists()
    assert pd.read_csv("experiments/report/summary.csv")["forgetting_mean"][0] == pytest.approx(
        result["continual"]["forgetting"]
    )


def test_a_split_stream_brings_new_classes_with_each_task():
    setup = prepare(*STREAM, "dataset.stream=split", "trainer.max_steps=30")
    seen = [torch.cat([batch.y for batch in setup.plan.batches(step)]).unique().tolist() for step in (0, 10, 20)]
    assert (seen, setup.plan.steps) == ([[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]], 30)


def test_streams_need_enough_classes(capsys):
    assert "needs a dataset with classes" in refused(capsys, "train", "dataset.stream=permuted")
    assert "there are 10" in refused(capsys, "train", "dataset=digits", "dataset.stream=split", "dataset.tasks=11")


@pytest.mark.parametrize("log_scale", [False, True])
def test_each_criterion_removes_the_right_weights_and_their_noise(log_scale):
    posterior = MeanField(nn.Linear(4, 1), log_scale=log_scale)
    mean, sigma = torch.tensor([[1.0, -2.0, 3.0, -4.0]]), torch.tensor([[0.1, 0.1, 9.0, 9.0]])
    posterior.means[0].data, posterior.scales[0].data = mean.clone(), sigma.log() if log_scale else sigma.clone()
    for criterion, kept in (("magnitude", [0, 0, 1, 1]), ("signal_to_noise", [1, 1, 0, 0])):
        for _ in Pruner(posterior).each(criterion, [0.5]):
            assert_identical(posterior.means[0].data, mean * torch.tensor(kept))
            torch.testing.assert_close(posterior.sigmas()[0].data, sigma * torch.tensor(kept))
        assert_identical(posterior.means[0].data, mean)


def test_prune_leaves_the_checkpoint_alone(digits_run, tmp_path):
    run = shutil.copytree(digits_run, tmp_path / "run")
    assert bnnrun("prune", run) == 0
    curve = pd.read_csv(run / "prune/result.csv").set_index("sparsity")
    assert set(curve["criterion"]) == {"magnitude"}
    assert curve["nll"][0.0] == pytest.approx(result_of(run)["test"]["nll"]) and curve["accuracy"][0.99] < 0.5
    assert (run / "checkpoint.pt").read_bytes() == (digits_run / "checkpoint.pt").read_bytes()
