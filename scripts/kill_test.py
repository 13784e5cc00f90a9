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
from pathlib import Path

import torch

from bnnrun.commands.overrides import choices

# A save after every step, so that many of the kills land inside one.
SETTINGS = ["dataset=digits", "trainer.epochs=8", "trainer.draws=4", "device=cpu"]
ALWAYS_SAVING = "trainer.checkpoint_minutes=1e-9"


def start(folder: Path, *settings: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "bnnrun", "train", f"out={folder.parent}", f"name={folder.name}", *SETTINGS]
    return subprocess.Popen([*command, *settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill_once(folder: Path, settings: list[str], moments: random.Random) -> str:
    started, checkpoint = time.time(), folder / "checkpoint.pt"
    process = start(folder, *settings, ALWAYS_SAVING)
    while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_mtime > started):
        time.sleep(0.002)
    time.sleep(moments.uniform(0, 0.4))
    number = moments.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
    process.send_signal(number)
    if process.wait() == 0:
        return "too late"
    return number.name + " in a save" * any(folder.glob(".*.partial"))


def outcome(folder: Path) -> tuple[dict[str, list[float]], object, str]:
    state = torch.load(folder / "checkpoint.pt", weights_only=True)["method"]
    figures = json.loads((folder / "result.json").read_bytes())["test"]
    return {key: value.tolist() for key, value in state.items()}, figures, (folder / "history.csv").read_text()


def main(kills: int) -> int:
    moments, differing = random.Random(0), 0
    for method in choices("method"):
        for processes in (1, 2):
            settings = [f"method={method}", f"trainer.processes={processes}"]
            with tempfile.TemporaryDirectory() as out:
                calm, hit = Path(out, "calm"), Path(out, "hit")
                blows = [kill_once(hit, settings, moments) for _ in range(kills)]
                codes = [start(folder, *settings).wait() for folder in (hit, calm)]
                same = codes == [0, 0] and outcome(hit) == outcome(calm)
            differing += not same
            print(*settings, "identical" if same else "DIFFERENT", f"after {', '.join(blows)}", flush=True)
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
