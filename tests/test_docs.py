import re
from pathlib import Path

from helpers import result_of, train

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run_and_hold():
    train(name="cubic")
    namespace = {}
    for example in examples("python.md"):
        exec(example, namespace)
    assert namespace["posterior"].mean_sigma() < 0.05


def test_the_custom_network_example_learns():
    Path("net.py").write_text(examples("own-data.md")[0])
    run = train("method=dropout", "model=custom", "model.source=net.py:Net", "dataset=digits", "trainer.epochs=5")
    assert result_of(run)["test"]["accuracy"] > 0.85
