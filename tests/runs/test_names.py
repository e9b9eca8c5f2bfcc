from pathlib import PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.saved_runs import brain_at, checkpoint_of, model_at, restored, train
from trainers.runs.names import file_name
from trainers.runs.run import load_run

HOSTILE = [
    *("../x", "a/b", "a\\b", "a:b", "/abs", "..", ".", "", " ", "x.", ".brainyard", "x" * 300),
    *("CON", "nul.txt", "Com1", "\x1b[31mred", "a\nb", "run_logs", "RUN.JSON", "Walker.onnx"),
]


@pytest.mark.parametrize("name", ["3DBall", "My Behavior", "lr_3e-4.v2", "Läufer", "[a]", "犬"])
def test_ordinary_names_are_unchanged(name):
    assert file_name(name) == name


def test_hostile_names_change_and_stay_apart():
    safe = {file_name(name) for name in HOSTILE}
    assert len(safe) == len(HOSTILE)
    assert safe.isdisjoint(HOSTILE)


def test_escaping_never_changes_since_stored_runs_depend_on_it():
    assert file_name("a/b") == "a_b-c14cddc0"


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(), max_size=80) | st.sampled_from(HOSTILE))
def test_any_text_gives_one_component_that_names_itself(text):
    name = file_name(text)
    assert PureWindowsPath(name).parts == (name,)
    assert name.isprintable() and not name.startswith(".") and len(name.encode()) <= 180
    assert file_name(name) == name


def test_hostile_behaviors_and_run_id_stay_inside_the_run(tmp_path):
    results = tmp_path / "deep" / "results"
    states = {name: brain_at(step) for step, name in enumerate(HOSTILE)}
    path = train(results, checkpoint_of(**states), run_id="../../out")

    assert path.parent == results
    outside = [p for p in tmp_path.rglob("*") if p.is_file() and path not in p.parents]
    assert all(p.parent == results / ".brainyard" for p in outside)
    models = load_run(path).models()
    assert {name: model.read_bytes() for name, model in models.items()} == {
        name: saved.model for name, saved in states.items()
    }
    assert {model.parent for model in models.values()} == {path}


def test_names_that_differ_only_by_case_keep_their_own_files(tmp_path):
    path = train(tmp_path, checkpoint_of(Walker=brain_at(1), walker=brain_at(2)))
    train(tmp_path, checkpoint_of(walker=brain_at(4), Walker=brain_at(3)), resume=True)

    files = [str(file).casefold() for file in path.rglob("*")]
    assert len(files) == len(set(files))
    assert (path / "Walker.onnx").read_bytes() == model_at(3)
    assert load_run(path).models()["walker"].read_bytes() == model_at(4)
    assert restored(tmp_path).brains["walker"].step == 4
