"""`sweep`, as far as it goes without Ray."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.sweeps import RATE, make_trial, results
from trainers.cli import sweep
from trainers.distributed.cluster import ClusterError
from trainers.runs.storage import locked
from trainers.settings.load import load_config
from trainers.settings.paths import shipped_path
from trainers.sweeps.record import Setup, read_record, write_record

START = "sweep wall-jump --space space.yaml --config mine.yaml --set behaviors.*.max_steps=99"
FOLDER = Path("results/sweep")


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    def refuse(address):
        raise ClusterError("Ray would start here.")

    monkeypatch.setattr("trainers.sweeps.launch.ray_session", refuse)
    shutil.copy(shipped_path("config/wall-jump.yaml"), "mine.yaml")
    Path("space.yaml").write_text(f"finalists: 1\nfinal_seeds: 1\nspace:\n  {RATE}: [1e-3, 0.1]")


@pytest.fixture
def finished(brainyard):
    """A sweep that trial 1 has won."""
    assert "Ray would start" in brainyard(START).err
    record = read_record(FOLDER)
    record.trials = [make_trial(0, 9, 9, values={RATE: 1e-3}), make_trial(1, 1, 1, lessons=3)]
    record.finals = [make_trial(1, 2, lessons=3, seeds=[3], final=True)]
    write_record(FOLDER, record)
    return record


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("sweep balance", 2, "--space"),
        ("sweep --space space.yaml", 2, "Editor"),
        ("sweep balance --space gone.yaml", 1, "gone.yaml: cannot be read"),
        ("sweep balance --space mine.yaml", 1, "settings to vary go under space"),
        ("sweep Build/Game --space space.yaml", 1, "no Unity build"),
        (f"{START} --parallel 0", 2, "from 1 to 500"),
        (f"{START} --ray-address nowhere", 1, "HOST:PORT"),
        (f"{START} --set env_settings.workers=2", 1, "workers must be 0"),
        (f"{START} --initialize-from gone", 1, "no run"),
        (f"{START} --model BigWallJump=gone.onnx", 1, "Cannot read the model gone.onnx"),
        (f"{START} --run-id caf\udce9", 2, "UTF-8"),
        (f"{START} --resume --force", 2, "Choose one"),
        ("sweep --resume --seed 3", 2, "its own settings"),
        ("sweep --resume", 1, "there is no sweep in"),
    ],
)
def test_a_bad_command_starts_nothing(brainyard, line, status, message):
    outcome = brainyard(line)
    assert outcome.status == status
    assert message in outcome.err
    assert not FOLDER.exists()


def test_a_bad_rival_shows_at_once(brainyard):
    Path("space.yaml").write_text(f"rival: gone.onnx\nspace:\n  {RATE}: [0.1]")
    assert "gone.onnx" in brainyard(START).err
    assert not FOLDER.exists()


def test_a_missing_extra_is_named(brainyard, monkeypatch):
    monkeypatch.setattr(
        "trainers.errors.find_spec", lambda name: None if name == "optuna" else name
    )
    assert 'optuna, which is not installed. Run `pip install ".[ray]"`' in brainyard(START).err


def test_the_best_config_stands_alone_whatever_became_of_the_files(brainyard, finished):
    Path("mine.yaml").unlink()
    outcome = brainyard("sweep --resume")
    assert outcome.status == 0
    assert "The best is trial-01: learning_rate=0.1." in outcome.out
    assert "3 lessons, 2.000" in outcome.out.splitlines()[1]
    best = load_config(FOLDER / "best.yaml")
    behavior = best.behaviors["BigWallJump"]
    assert (behavior.ppo.learning_rate, behavior.max_steps) == (0.1, 99)
    assert (best.env_settings.env_path, best.env_settings.seed) == ("wall-jump", -1)
    assert len(best.environment_parameters["big_wall_height"].curriculum) == 8
    start = best.checkpoint_settings
    assert (start.results_dir, start.run_id, start.resume) == ("results", "sweep-best", False)


def test_the_first_command_resumes_only_while_it_means_the_same(brainyard, finished):
    assert brainyard(f"{START} --resume").status == 0
    assert "another env_settings.num_envs" in brainyard(f"{START} --resume --num-envs 2").err
    Path("space.yaml").write_text(f"finalists: 1\nfinal_seeds: 1\nspace:\n  {RATE}: [0.5]")
    assert "another space" in brainyard(f"{START} --resume").err


def test_the_stored_field_names_are_those_of_format_1(finished):
    stored = json.loads((FOLDER / "sweep.json").read_text())["setup"]
    assert list(stored) == ["plan", "recipe", "seed", "whole", "unchanged", "command"]
    assert Setup.model_validate(stored | {"whole": [RATE]}).integer_keys == [RATE]


def test_a_sweep_is_replaced_only_by_force_and_is_then_kept(brainyard, finished):
    assert "already holds a sweep" in brainyard(START).err
    assert read_record(FOLDER) == finished
    brainyard(f"{START} --force")
    [aside] = Path("results").glob("sweep.replaced-*")
    assert (read_record(aside), read_record(FOLDER).trials) == (finished, [])


def test_a_sweep_that_never_began_is_in_nobodys_way(brainyard):
    brainyard(START)
    assert "Ray would start" in brainyard(START).err


def test_another_folder_is_left_alone_even_by_force(brainyard):
    FOLDER.mkdir(parents=True)
    (FOLDER / "run.json").touch()
    assert "is not a sweep" in brainyard(f"{START} --force").err
    assert [path.name for path in FOLDER.iterdir()] == ["run.json"]


def test_a_live_sweep_is_not_disturbed(brainyard, finished):
    with locked(FOLDER, "sweep"):
        assert "Another sweep is using" in brainyard(f"{START} --force").err
    assert read_record(FOLDER) == finished


@pytest.mark.parametrize(
    ("content", "message"), [(json.dumps({"format": 2}), "Upgrade"), ('{"format": 1', "damaged")]
)
def test_a_record_that_cannot_be_read_is_named(brainyard, finished, content, message):
    (FOLDER / "sweep.json").write_text(content)
    assert message in brainyard("sweep --resume").err


def test_a_sweep_in_which_all_failed_has_no_best(brainyard, finished, monkeypatch):
    def fail_all(record, *_):
        record.trials, record.finals = [make_trial(0, status="failed", error="no\x1bgame")], []
        return True

    monkeypatch.setattr(sweep, "run_sweep", fail_all)
    outcome = brainyard("sweep --resume")
    assert outcome.status == 1
    assert r"trial-00 failed: no\x1bgame" in outcome.out
    assert not (FOLDER / "best.yaml").exists()


def test_results_of_earlier_launches_set_the_bar_for_early_stopping(finished):
    from trainers.sweeps.ranking import objective
    from trainers.sweeps.tuning import successive_halving

    class NewTrial:
        trial_id = "new"

    def decide(reward):
        scheduler = successive_halving(finished)
        scheduler.on_trial_add(None, NewTrial)
        result = {"percent": 25, "objective": objective(results(reward))}
        return scheduler.on_trial_result(None, NewTrial, result)

    finished.trials = [make_trial(n, n, percent=25) for n in (1, 5, 9)]
    assert (decide(4), decide(6)) == ("STOP", "CONTINUE")


def test_the_advice_on_an_existing_sweep_is_the_whole_command(brainyard, finished):
    commands = [line for line in brainyard(START).err.splitlines() if " sweep wall-jump " in line]
    assert [line.split()[-1] for line in commands] == ["--resume", "--run-id=sweep-2", "--force"]
    assert all("--space=space.yaml --config=mine.yaml" in line for line in commands)
