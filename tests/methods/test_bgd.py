import numpy as np
import pandas as pd
import pytest
import torch
from helpers import prepare, result_of, train

from bnnrun import load
from bnnrun.nn.surgery import batch_norms


def one_step(*settings):
    setup = prepare(*settings)
    before = {key: value.clone() for key, value in setup.method.state_dict().items()}
    batch = next(setup.plan.batches(0))
    setup.stepper(batch, 0, 0.0)
    return before, setup.method, batch


@pytest.mark.parametrize("estimator", ["local", "weights"])
def test_step_uses_the_loss_summed_over_the_batch(estimator):
    settings = ["model.layers=0", "method.sigma0=1e-4", "method.eta=1e6", "method.guard=null", "trainer.batch_size=7"]
    before, method, batch = one_step(*settings, f"method.estimator={estimator}")
    weight, bias = before["posterior.network.1.weight"], before["posterior.network.1.bias"]
    summed_gradient = ((batch.x @ weight.T + bias)[:, 0] - batch.y[:, 0]) @ batch.x
    torch.testing.assert_close(method.posterior.means[0], weight - 0.01 * summed_gradient, atol=1e-4, rtol=0)


def test_batch_norm_statistics_move_once_a_step():
    _, method, _ = one_step("model=cnn", "dataset=digits", "method.estimator=weights", "method.samples=3")
    assert [norm.num_batches_tracked.item() for norm in batch_norms(method)] == [1] * 4


def test_default_x3_run_is_guarded_and_knows_where_it_has_no_data():
    folder = train()
    history, result = pd.read_csv(folder / "history.csv"), result_of(folder)
    assert history["sigma_mean"].iloc[-1] < 0.8 * history["sigma_mean"].iloc[0]
    assert history["guard_rate"][len(history) // 2 :].mean() < 0.1
    assert result["epistemic_std_outside"] > 2 * result["epistemic_std_inside"]
    middle, far = load(folder).predict(np.array([0.0, 6.0])).eval("upper95 - lower95")
    assert far > 1.2 * middle
    assert 0.85 < result["test"]["coverage95"] <= 1
