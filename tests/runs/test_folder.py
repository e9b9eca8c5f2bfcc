import logging
import shutil

import pytest

from tests.support.saved_runs import (
    brain_at,
    checkpoint_of,
    contents,
    launch,
    restored,
    settings_for,
    started,
    train,
)
from trainers.errors import GameError, ModelError, OutputError
from trainers.errors.advice import HIDDEN, SAVED, Command, command_line, running
from trainers.runs.folder import RunFolder
from trainers.runs.run import list_runs, load_run


def fail_to_start(settings, error):
    with pytest.raises(type(error)), launch(settings) as (folder, _):
        (folder.log_dir / "Player-0.log").write_text("this attempt")
        raise error
    return folder


def test_an_existing_run_is_not_overwritten(tmp_path):
    path = train(tmp_path, brain_at(10))
    before = contents(path)
    with pytest.raises(OutputError, match=r"--resume.*--run-id.*--force"):
        train(tmp_path)
    assert contents(path) == before


def test_force_moves_each_old_run_aside_and_says_where(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for step in (10, 20, 30):
        train(tmp_path, brain_at(step), force=True)

    runs = list_runs(tmp_path)
    assert [run.brains["Walker"].step for run in runs] == [30, 10, 20]
    assert all(f"Moved the earlier run to {run.path}\n" in caplog.text for run in runs[1:])


def test_resume_wins_over_force(tmp_path):
    train(tmp_path, brain_at(10))
    path = train(tmp_path, brain_at(20), resume=True, force=True)
    assert load_run(path).steps == {"Walker": [10, 20]}


def test_a_start_without_behaviors_does_not_make_the_next_need_force(tmp_path):
    folder = fail_to_start(settings_for(tmp_path), GameError("no such build"))
    assert load_run(folder.path).status == "failed"
    assert (folder.log_dir / "Player-0.log").exists()

    run = load_run(train(tmp_path, brain_at(10)))
    assert len(run.record.launches) == 1
    assert list_runs(tmp_path) == [run]


def test_a_run_whose_behavior_appeared_is_protected_before_its_first_save(tmp_path):
    train(tmp_path)
    with pytest.raises(OutputError, match="already holds a run"):
        train(tmp_path)


@pytest.mark.parametrize("error", [GameError("no such build"), KeyboardInterrupt()])
def test_force_with_a_start_that_fails_puts_the_old_run_back(tmp_path, caplog, error):
    path = train(tmp_path, brain_at(10))
    before = contents(path)
    fail_to_start(settings_for(tmp_path, force=True), error)

    assert contents(path) == before
    assert [run.id for run in list_runs(tmp_path)] == ["ppo"]
    logs = caplog.records[-1].args[-1]
    assert (logs / "Player-0.log").read_text() == "this attempt"


def test_a_refused_resume_leaves_every_file_as_it_was(tmp_path):
    path = train(tmp_path, brain_at(10))
    (path / "run_logs" / "Player-0.log").write_text("the first launch")
    before = contents(path)
    fail_to_start(settings_for(tmp_path, resume=True, max_steps=5), ModelError("does not fit"))
    assert contents(path) == before


def test_a_resume_whose_game_fails_keeps_the_log_that_explains_it(tmp_path):
    train(tmp_path, brain_at(10))
    folder = fail_to_start(settings_for(tmp_path, resume=True), GameError("exited at start"))
    assert (folder.path / "run_logs" / "launch-2" / "Player-0.log").exists()


def test_a_resume_before_the_first_checkpoint_starts_at_zero(tmp_path, caplog):
    train(tmp_path)
    assert restored(tmp_path) is None
    assert "starts at step 0" in caplog.text


def test_resuming_a_mistyped_run_names_the_others_and_creates_nothing(tmp_path):
    train(tmp_path, brain_at(10), run_id="walker")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=r"no run in .*wlaker.*walker"):
        train(tmp_path, run_id="wlaker", resume=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"force": True}])
@pytest.mark.parametrize("name", ["Walker/checkpoint.pt", "run_logs/Player-0.log", "thesis.tex"])
def test_another_programs_folder_is_never_touched(tmp_path, flags, name):
    file = tmp_path / "ppo" / name
    file.parent.mkdir(parents=True)
    file.write_text("theirs")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="mlagents-learn"):
        train(tmp_path, **flags)
    assert contents(tmp_path) == before


def test_our_folder_is_no_longer_ours_once_mlagents_has_trained_over_it(tmp_path):
    path = train(tmp_path, brain_at(10))
    (path / "Walker" / "checkpoint.pt").touch()
    with pytest.raises(OutputError, match="mlagents-learn"):
        restored(tmp_path)


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"force": True}])
def test_a_live_run_is_refused_to_a_second_trainer_but_its_neighbor_is_free(tmp_path, flags):
    with launch(settings_for(tmp_path)) as (folder, recorder):
        recorder(started())
        before = contents(folder.path)
        with pytest.raises(OutputError, match="Another trainer"):
            train(tmp_path, **flags)
        assert contents(folder.path) == before
        train(tmp_path, brain_at(1), run_id="other")


def test_a_results_folder_that_cannot_be_made_is_a_plain_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot use"), RunFolder(settings_for(tmp_path / "file")):
        pass


@pytest.mark.parametrize("deleted", [".", "run_checkpoints", "run_checkpoints/000001"])
def test_a_run_saves_again_after_its_files_are_deleted(tmp_path, caplog, deleted):
    with launch(settings_for(tmp_path)) as (folder, recorder):
        recorder(started())
        recorder(folder.save(checkpoint_of(Walker=brain_at(10, reward=5)), {"Walker": 2}))
        shutil.rmtree(folder.path / deleted)
        recorder(folder.save(checkpoint_of(Walker=brain_at(20, reward=1)), {"Walker": 2}))
    assert restored(tmp_path).brains["Walker"].step == 20
    assert load_run(folder.path).models("best")["Walker"].name == "Walker-best.onnx"
    assert "damaged" not in caplog.text


@pytest.mark.parametrize("name", ["notes.txt", "demos/good.demo", "run_logs/Player-0 (copy).log"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_users_file_outlives_any_number_of_failed_starts(tmp_path, name, resume):
    file = fail_to_start(settings_for(tmp_path), GameError("no such build")).path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    for _ in range(3):
        fail_to_start(settings_for(tmp_path, resume=resume), GameError("no such build"))
    assert len(load_run(train(tmp_path, brain_at(10))).record.launches) == 1
    assert file.read_text() == "mine"


def test_a_users_file_beside_a_failed_resumes_logs_is_kept(tmp_path):
    train(tmp_path, brain_at(10))
    logs = fail_to_start(settings_for(tmp_path, resume=True), GameError("exited")).log_dir
    (logs / "notes.txt").write_text("mine")
    fail_to_start(settings_for(tmp_path, resume=True), ModelError("does not fit"))
    assert contents(logs) == {"notes.txt": b"mine"}


def test_a_file_added_during_a_forced_start_that_fails_is_kept(tmp_path):
    path = train(tmp_path, brain_at(10))
    before = contents(path)
    with launch(settings_for(tmp_path, force=True)):
        (path / "notes.txt").write_text("mine")
    fail_to_start(settings_for(tmp_path, force=True), GameError("no such build"))
    assert contents(path) == before
    assert [contents(kept) for kept in tmp_path.glob("ppo.failed-*")] == [{"notes.txt": b"mine"}]


def test_the_advice_on_an_existing_run_is_the_users_whole_command(tmp_path):
    train(tmp_path, brain_at(10))
    train(tmp_path, brain_at(10), run_id="ppo-2")
    typed = Command([], ["Build"], ["--train", "--config=a.yaml", "--curriculum=b"], ["-x"])
    with running(typed), pytest.raises(OutputError) as caught:
        train(tmp_path)
    assert [note.split("\n  ")[1] for note in caught.value.__notes__] == [
        command_line([*typed.targets, *typed.options, option, "--env-args", mark])
        for option, mark in [("--resume", SAVED), ("--run-id=ppo-3", HIDDEN), ("--force", HIDDEN)]
    ]
