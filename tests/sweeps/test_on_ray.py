"""One small sweep on a real local Ray, with a failing trial, a Ctrl-C and a resume."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from trainers.report.comparison import group_runs
from trainers.runs.run import list_runs
from trainers.settings.load import load_config
from trainers.sweeps.record import read_record

BRAINYARD = [sys.executable, str(Path(__file__).parents[2] / "learn.py")]
FOLDER = Path("results/small")
# Under the heavy gravity, the ball is lost at once.
SPACE = """\
seeds: 2
finalists: 1
final_seeds: 1
space:
  behaviors.*.init_path: [null, missing]
  environment_parameters.gravity: [9.81, 200]
"""
START = """sweep balance --space space.yaml --run-id small --parallel 1 --seed 5
    --set behaviors.*.max_steps=3000 --set behaviors.*.network_settings.hidden_units=8
    --set environment_parameters.gravity=9.81"""


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_a_sweep_survives_a_failing_trial_and_an_interruption(brainyard, uninstall):
    uninstall("scipy", "matplotlib")  # which the `ray` extra does not bring
    Path("space.yaml").write_text(SPACE)
    command = [*BRAINYARD, *START.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        lines = []
        for line in first.stderr:
            lines.append(line)
            if line.startswith("trial-01 starts"):
                first.send_signal(signal.SIGINT)
    assert first.returncode == 0, "".join(lines)
    before = read_record(FOLDER).trials
    assert [trial.status for trial in before] == ["finished", "unfinished"]
    kept = {path: path.read_bytes() for path in FOLDER.glob("trial-00-s*/run.json")}

    second = subprocess.run(shlex.split(lines[-1]), capture_output=True, text=True, timeout=600)
    assert second.returncode == 0, second.stderr
    record = read_record(FOLDER)
    assert [trial.status for trial in record.trials] == ["finished", "stopped", "failed", "failed"]
    assert (record.trials[0], list(before[0].results)) == (before[0], [25, 50, 100])
    assert len(kept) == 2
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert "init_path of 'Balance', missing," in record.trials[2].error
    assert "Traceback" in (FOLDER / "logs/trial-02.log").read_text()
    assert "Traceback" not in second.stderr

    assert second.stdout.startswith("Rank")
    assert "The best is trial-00" in second.stdout
    best = load_config(FOLDER / "best.yaml")
    assert best.environment_parameters["gravity"].curriculum[0].value.value == 9.81
    groups = group_runs(list_runs(FOLDER))
    assert [group.name for group in groups[:2]] == ["trial-00", "trial-01"]
    assert [run.record.latest.seed for run in groups[0].runs.values()] == [5, 10_005, 20_005]
    assert all(750 <= run.brains["Balance"].step < 1500 for run in groups[1].runs.values())
    assert "init_path=null, gravity=200" in brainyard(f"runs {FOLDER}").out
    assert brainyard(f"report {FOLDER}").status == 0
