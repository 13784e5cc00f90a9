from functools import partial

import pytest
import torch
from helpers import each_method, train, weights_of
from torch._dynamo.testing import CompileCounter


@pytest.mark.parametrize("method", each_method(but=("swag", "laplace")))  # sgd's loss
def test_one_graph_serves_the_whole_run_and_changes_no_answer(method, monkeypatch):
    """The counting backend runs the captured graph as it is, which takes seconds and needs no C++ compiler."""
    torch.compiler.reset()
    counter = CompileCounter()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    settings = [f"method={method}", "model=cnn", "dataset=digits", "dataset.limit=70", "trainer.epochs=3"]
    compiled = train(*settings, "trainer.compile=true", name="compiled")
    assert counter.frame_count == 1
    torch.testing.assert_close(weights_of(compiled), weights_of(train(*settings)))
