import pandas as pd
import pytest
import torch
from helpers import assert_same_run, interrupt_at, refused, result_of, train

from bnnrun.nn.bgd import forget
from bnnrun.training.replay import Reservoir

SPLIT = ("dataset=digits", "dataset.stream=split", "trainer.epochs=8", "trainer.draws=4", "method.lr=0.003")


def test_a_reservoir_holds_only_what_was_seen_and_all_of_it_alike():
    kept = torch.zeros(100)
    for seed in range(400):
        reservoir = Reservoir(10, 200, seed)
        for batch in torch.arange(100).split(8):
            reservoir.add(batch)
        kept += reservoir.kept.bincount(minlength=100)
    assert kept.sum() == 4000 and kept.view(4, 25).sum(1).tolist() == pytest.approx([1000] * 4, rel=0.1)


def test_replay_keeps_earlier_classes_and_resumes_exactly():
    settings = (*SPLIT, "method=ibnn", "trainer.replay=100")
    run = train(*settings)
    assert result_of(run)["continual"]["mean_accuracy"] > 0.75
    for step in (3, 75):  # in a task's first epoch, and in a later one
        interrupt_at(step, *settings)
    assert_same_run(run, train(*settings, name="stopped"))


def test_without_replay_they_are_lost_and_it_needs_a_stream(capsys):
    assert result_of(train(*SPLIT, "method=sgd"))["continual"]["mean_accuracy"] < 0.45
    assert "is for a stream" in refused(capsys, "train", "trainer.replay=10")


def test_forgetting_follows_the_published_pull():
    mean, sigma = torch.tensor([1.0, -2.0]), torch.tensor([0.1, 0.2])
    forget([(mean, sigma)], prior_std=0.2, memory=10)
    assert mean.tolist() == pytest.approx([0.975, -1.8]) and sigma.tolist() == pytest.approx([0.10375, 0.2])


def test_a_memory_stops_sigma_from_shrinking_for_ever():
    stream = ("dataset=digits", "dataset.stream=permuted", "dataset.tasks=8", "trainer.epochs=2", "trainer.draws=2")
    stream += ("method.sigma0=0.15", "method.eta=1")
    runs = (train(*stream, f"method.memory={memory}", name=memory + "-") for memory in ("null", "50"))
    without, with_memory = (0.15 - pd.read_csv(run / "history.csv")["sigma_mean"] for run in runs)
    assert without.iloc[-1] > 1.3 * without.iloc[7] and with_memory.iloc[-1] < 1.1 * with_memory.iloc[7]
