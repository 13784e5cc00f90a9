"""Kills runs at random moments, starts them again, and compares them with runs that were left alone.

python scripts/kill_test.py [KILLS_PER_RUN]
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch

from bnnrun.commands.overrides import choices
from bnnrun.files import PARTIAL

SETTINGS = ["trainer.draws=4", "device=cpu"]
CASES = {
    "one split": ["dataset=digits", "trainer.epochs=8"],
    "folds": ["dataset=arrays", "dataset.path={out}/rows.npz", "trainer.epochs=40", "trainer.patience=2"],
}
# A save after every step, so that many of the kills land inside one.
ALWAYS_SAVING = "trainer.checkpoint_minutes=1e-9"


def start(folder: Path, *settings: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "bnnrun", "train", f"out={folder.parent}", f"name={folder.name}", *SETTINGS]
    return subprocess.Popen([*command, *settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill_once(folder: Path, settings: list[str], moments: random.Random) -> str:
    started, checkpoint = time.time(), folder / "checkpoint.pt"
    process = start(folder, *settings, ALWAYS_SAVING)
    while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_mtime > started):
        time.sleep(0.002)
    time.sleep(moments.uniform(0, 0.8))
    number = moments.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
    process.send_signal(number)
    if process.wait() == 0:
        return "too late"
    return number.name + " in a save" * any(folder.glob(f".*{PARTIAL}"))


def outcome(folder: Path) -> tuple[object, ...]:
    copies = torch.load(folder / "checkpoint.pt", weights_only=True)["posterior"]
    weights = [{key: value.tolist() for key, value in copy["state"].items()} for copy in copies]
    result = json.loads((folder / "result.json").read_bytes())
    return weights, result["test"], result["kept_epochs"], (folder / "history.csv").read_text()


def main(kills: int) -> int:
    moments, differing = random.Random(0), 0
    x, noise = np.split(np.random.default_rng(0).normal(size=(300, 5)), [4], axis=1)
    for case, method, processes in product(CASES, sorted(set(choices("method")) - {"custom"}), (1, 2)):
        named = [f"method={method}", f"trainer.processes={processes}"]
        with tempfile.TemporaryDirectory() as out:
            np.savez(Path(out, "rows.npz"), x_train=x, y_train=x[:, 0] + noise[:, 0])
            settings = [*named, *(setting.format(out=out) for setting in CASES[case])]
            calm, hit = Path(out, "calm"), Path(out, "hit")
            blows = [kill_once(hit, settings, moments) for _ in range(kills)]
            codes = [start(folder, *settings).wait() for folder in (hit, calm)]
            same = codes == [0, 0] and outcome(hit) == outcome(calm)
        differing += not same
        print(f"{case}:", *named, "identical" if same else "DIFFERENT", f"after {', '.join(blows)}", flush=True)
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
