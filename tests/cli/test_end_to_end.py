"""A whole life of one tiny run, through the real API."""

import json
from pathlib import Path

from trainers.api import load_run

CONFIG = """\
# my notes
default_settings:
  max_steps: 1500
  hyperparameters: {batch_size: 64, buffer_size: 512, num_epoch: 1}
  network_settings: {hidden_units: 8, num_layers: 1}
environment_parameters:
  unused:
    curriculum:
      - {name: first, value: 1, completion_criteria: {behavior: Balance, threshold: -1000}}
      - {name: second, value: 2}
"""


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_train_resume_evaluate_export_and_repeat(brainyard):
    config = Path("my config.yaml")
    config.write_text(CONFIG)
    status, out, err = brainyard("train balance --config 'my config.yaml' --annotate")
    assert status == 0, err
    assert "unused is now 2, in lesson 2/2, named 'second'." in out
    assert "brain" not in (out + err).lower().replace("brainyard", "")
    assert "my config.yaml" in out[out.index("Resume") :]
    assert config.read_text().endswith(CONFIG)
    assert "Latest run: balance" in config.read_text()
    run = load_run("results/balance")
    first = run.checkpoint().brains["Balance"]

    status, _, err = brainyard("results/balance/configuration.yaml --run-id again")
    assert status == 0, err
    again = load_run("results/again").checkpoint().brains["Balance"]
    assert all((again.arrays[name] == array).all() for name, array in first.arrays.items())

    status, _, err = brainyard("balance --train")
    assert (status, "--force" in err) == (1, True)

    resume = "--resume --run-id balance --set behaviors.*.max_steps="
    status, out, err = brainyard(f"{resume}2000")
    assert (status, "has been edited" in err, "is now" in out) == (0, False, False)
    config.write_text(CONFIG.replace("1500", "9000"))
    assert "my config.yaml has been edited" in brainyard(f"{resume}2000").err
    assert 2000 <= run.checkpoint().brains["Balance"].step < 9000

    before = files("results")
    status, out, _ = brainyard("evaluate results/balance --episodes 24 --json")
    score = json.loads(out)["Balance"]
    assert (status, score["episodes"]) == (0, 24)
    assert score["low"] < score["mean"] < score["high"]
    status, out, _ = brainyard(f"export balance --checkpoint {first.step} --output models")
    assert Path(out.strip()).read_bytes() == first.model
    assert files("results") == before


def test_playing_without_a_run_is_an_error(brainyard, project):
    for line in ("balance", "evaluate balance", "export balance"):
        status, out, err = brainyard(line)
        assert (status, out, "There is no run" in err) == (1, "", True)
    assert brainyard("balance").err.endswith(" balance --train\n")
    assert not list(project.iterdir())
