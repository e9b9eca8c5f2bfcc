import errno
import hashlib
import io
import json
import os
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.support.saved_runs import (
    SPEC,
    brain_at,
    checkpoint_of,
    contents,
    launch,
    model_at,
    restored,
    settings_for,
    started,
    train,
)
from trainers.errors import ModelError, OutputError
from trainers.runs.checkpoints import write_checkpoint
from trainers.runs.run import load_run


def flip(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda folder: flip(folder / "0.arrays"),
    "a flipped bit in the model": lambda folder: flip(folder / "0.onnx"),
    "no arrays": lambda folder: (folder / "0.arrays").unlink(),
    "no manifest": lambda folder: (folder / "manifest.json").unlink(),
    "an empty manifest": lambda folder: (folder / "manifest.json").write_bytes(b""),
    "a list for a manifest": lambda folder: (folder / "manifest.json").write_bytes(b"[]"),
    "a changed step": lambda folder: (folder / "manifest.json").write_bytes(
        (folder / "manifest.json").read_bytes().replace(b'"step": 20', b'"step": 21')
    ),
}


def step_models(path, behavior="Walker"):
    return {model.stem.rpartition("-")[2] for model in (path / behavior).iterdir()}


def test_a_checkpoint_comes_back_exactly(tmp_path):
    arrays = {
        "a/b/../c": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "allow_pickle": np.array(2**40),
        "empty": np.zeros((0, 5), np.bool_),
    }
    values = {"rng": 2**100 + 1, "limit": float("inf"), "mean": np.float32(0.5), "list": [None]}
    saved = replace(brain_at(2**33, 1.5, 2), arrays=arrays, values=values)
    train(tmp_path, checkpoint_of(Walker=saved))

    back = restored(tmp_path)
    walker = back.brains["Walker"]
    assert replace(walker, arrays={}) == replace(saved, arrays={})
    assert hash(walker.spec) == hash(SPEC)
    assert back.curriculum == {"lessons": {"height": 1}}
    assert list(walker.arrays) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(walker.arrays[name], array, strict=True)


def test_a_large_array_is_saved_and_read_without_a_second_copy(tmp_path):
    replay = np.ones(2**27, np.uint8)
    tracemalloc.start()
    try:
        train(tmp_path, replace(brain_at(1), arrays={"replay": replay}))
        _, saving = tracemalloc.get_traced_memory()
        back = restored(tmp_path).brains["Walker"].arrays["replay"]
        _, reading = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert saving < 0.5 * replay.nbytes
    assert reading < 1.5 * replay.nbytes
    assert np.array_equal(back, replay)


def test_the_layout_is_that_of_ml_agents(tmp_path):
    path = train(tmp_path, brain_at(10, 0.5), brain_at(20, 0.25))

    assert (path / "configuration.yaml").is_file()
    assert (path / "Walker.onnx").read_bytes() == model_at(20)
    assert (path / "Walker" / "Walker-10.onnx").read_bytes() == model_at(10)
    status = json.loads((path / "run_logs" / "training_status.json").read_text())
    assert status["height"] == {"lesson_num": 1}
    kept = status["Walker"]["checkpoints"]
    assert [(each["steps"], each["reward"]) for each in kept] == [(10, 0.5), (20, 0.25)]
    assert kept[0]["file_path"] == str(path / "Walker" / "Walker-10.onnx")
    assert status["Walker"]["final_checkpoint"]["file_path"] == str(path / "Walker.onnx")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_is_skipped_and_kept(tmp_path, caplog, damage):
    path = train(tmp_path, brain_at(10), brain_at(20), keep=1)
    newest = path / "run_checkpoints" / "000002"
    DAMAGE[damage](newest)
    evidence = contents(newest)

    assert restored(tmp_path).brains["Walker"].step == 10
    assert f"{newest} is damaged" in caplog.text
    assert load_run(path).checkpoint().brains["Walker"].step == 10

    train(tmp_path, *map(brain_at, (15, 25, 35)), keep=1, resume=True)
    assert contents(newest.with_suffix(".damaged")) == evidence
    assert load_run(path).steps == {"Walker": [25, 35]}


@pytest.mark.parametrize("harm", [lambda store: flip(store / "000001" / "0.arrays"), shutil.rmtree])
def test_with_no_good_checkpoint_left_a_resume_refuses_to_start_over(tmp_path, harm):
    path = train(tmp_path, brain_at(10))
    harm(path / "run_checkpoints")
    before = contents(path)
    with pytest.raises(ModelError, match="damaged or missing"):
        restored(tmp_path)
    assert contents(path) == before


@pytest.mark.parametrize("name", ["run_checkpoints/000002/manifest.json", "run.json"])
def test_a_newer_format_is_refused_not_skipped(tmp_path, name):
    path = train(tmp_path, brain_at(10), brain_at(20))
    (path / name).write_text('{"format": 2}')
    before = contents(path)
    with pytest.raises(ModelError, match=r"format 2.*Upgrade"):
        restored(tmp_path)
    assert contents(path) == before


def test_pickled_arrays_are_not_loaded_even_with_right_checksums(tmp_path, caplog):
    path = train(tmp_path, brain_at(10), replace(brain_at(20), arrays={"x": np.zeros(1)}))
    folder = path / "run_checkpoints" / "000002"
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object), allow_pickle=True)
    (folder / "0.arrays").write_bytes(pickled.getvalue())
    stored = json.loads((folder / "manifest.json").read_text())
    saved = stored["checkpoint"]["brains"]["Walker"]
    saved["arrays_sha256"] = hashlib.sha256(pickled.getvalue()).hexdigest()
    stored["sha256"] = hashlib.sha256(json.dumps(stored["checkpoint"]).encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(stored))

    assert restored(tmp_path).brains["Walker"].step == 10
    assert "allow_pickle" in caplog.text


@pytest.mark.parametrize(
    ("keep", "models", "states"),
    [(3, [3, 4, 5], [3, 4, 5]), (1, [5], [4, 5]), (0, [1, 2, 3, 4, 5], [1, 2, 3, 4, 5])],
)
def test_pruning_follows_keep_but_leaves_one_to_fall_back_on(tmp_path, keep, models, states):
    path = train(tmp_path, *map(brain_at, range(1, 6)), keep=keep)
    assert step_models(path) == {*map(str, models), "best"}
    assert load_run(path).steps == {"Walker": states}


def test_a_finished_behavior_keeps_its_history_and_the_folder_stays_bounded(tmp_path):
    states = [checkpoint_of(Done=brain_at(min(n, 3)), Slow=brain_at(100 + n)) for n in range(12)]
    path = train(tmp_path, *states, keep=2)
    assert step_models(path, "Done") == {"2", "3", "best"}
    assert step_models(path, "Slow") == {"110", "111", "best"}
    assert len(list((path / "run_checkpoints").iterdir())) == 3


def test_each_behaviors_best_outlives_pruning_and_a_resume(tmp_path):
    rewards = [(9, 1), (1, 7), (float("nan"), 2), (2, 3), (None, 1), (3, 2)]
    states = [
        checkpoint_of(A=brain_at(step, a), B=brain_at(step, b))
        for step, (a, b) in enumerate(rewards, 1)
    ]
    train(tmp_path, *states[:3], keep=1)
    run = load_run(train(tmp_path, *states[3:], keep=1, resume=True))

    assert {name: b.step for name, b in run.checkpoint("best").brains.items()} == {"A": 1, "B": 2}
    assert run.models("best")["B"] == run.path / "B" / "B-best.onnx"
    assert run.models("best")["B"].read_bytes() == model_at(2)


def test_the_best_is_judged_within_the_latest_lesson(tmp_path):
    easy, hard = brain_at(1, 0.9, stage=0), brain_at(3, -0.5, stage=1)
    path = train(tmp_path, easy, brain_at(2, None, stage=1), keep=1)
    assert (path / "Walker" / "Walker-best.onnx").read_bytes() == easy.model

    train(tmp_path, hard, brain_at(4, -0.7, 1), brain_at(5, -0.6, 1), keep=1, resume=True)
    assert (path / "Walker" / "Walker-best.onnx").read_bytes() == hard.model
    assert load_run(path).steps == {"Walker": [3, 4, 5]}


def test_in_self_play_the_best_has_the_highest_rating(tmp_path):
    states = [
        replace(brain_at(step, reward), values={"self_play": {"rating": rating}})
        for step, reward, rating in [(1, 0.9, 1210), (2, 0.0, 1400), (3, 0.1, 1390)]
    ]
    assert load_run(train(tmp_path, *states)).models("best")["Walker"].read_bytes() == model_at(2)


def test_a_damaged_best_gives_way_to_the_next(tmp_path):
    path = train(tmp_path, brain_at(1, 9), brain_at(2, 5), brain_at(3, 1))
    flip(path / "run_checkpoints" / "000001" / "0.onnx")
    assert load_run(path).models("best")["Walker"].read_bytes() == model_at(2)
    train(tmp_path, brain_at(4, 0), resume=True)
    assert (path / "Walker" / "Walker-best.onnx").read_bytes() == model_at(2)


def test_failed_exports_save_the_state_and_leave_earlier_models(tmp_path, caplog):
    failed = [brain_at(step, exported=False) for step in (20, 30, 40)]
    path = train(tmp_path, brain_at(10), *failed, keep=1)

    assert "exporting failed" in caplog.text
    assert restored(tmp_path).brains["Walker"].step == 40
    assert load_run(path).models() == {"Walker": path / "Walker.onnx"}
    assert "from an earlier step, 10" in caplog.text
    assert (path / "Walker" / "Walker-10.onnx").read_bytes() == model_at(10)


def test_a_small_array_that_does_not_fit_on_the_disk_fails_the_save(tmp_path):
    resource = pytest.importorskip("resource")
    path = train(tmp_path, brain_at(10))
    checkpoint = checkpoint_of(Walker=replace(brain_at(20), arrays={"x": np.zeros(400)}))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # room for the manifest
    try:
        with pytest.raises(OSError):
            write_checkpoint(path, checkpoint)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_run(path).steps == {"Walker": [10]}


# A save flushes fewer times on Windows, which cannot flush a folder.
@pytest.mark.parametrize("room", range(7 if os.name == "nt" else 12))
def test_a_disk_that_fills_at_any_write_leaves_files_whole_and_says_so(
    tmp_path, monkeypatch, caplog, room
):
    writes = iter(range(room))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with launch(settings_for(tmp_path)) as (folder, recorder):
        recorder(started())
        folder.save(checkpoint_of(Walker=brain_at(10)), {"Walker": 1})
        before = contents(folder.path)
        monkeypatch.setattr(os, "fsync", fsync)
        try:
            saved = folder.save(checkpoint_of(Walker=brain_at(20)), {"Walker": 1})
        except OutputError as error:
            said, step = str(error), 10
            assert contents(folder.path) == before
        else:
            said, step = caplog.text, 20
            assert saved.models["Walker"].read_bytes() == model_at(20)
        monkeypatch.undo()

    assert "No space left" in said
    assert restored(tmp_path).brains["Walker"].step == step
    assert (folder.path / "Walker.onnx").read_bytes() in (model_at(10), model_at(20))
    assert not list(folder.path.rglob("*.partial"))
