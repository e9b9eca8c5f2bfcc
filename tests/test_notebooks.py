"""The API as a notebook uses it: plain overrides, its own messages, and logged figures."""

import ast
import logging
import re
from importlib import import_module
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.quizzes import echo, quiz_settings
from tests.support.wire import ROOT
from trainers import api
from trainers.errors import OutputError
from trainers.events import Updated
from trainers.settings.options import reword_options


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "overrides",
    [
        ["behaviors.*.max_steps=7", "checkpoint_settings.results_dir=here"],
        {"behaviors.*.max_steps": 7, "checkpoint_settings.results_dir": Path("here")},
    ],
)
def test_overrides_can_be_strings_or_a_dict(overrides):
    settings = api.load_settings(overrides=overrides)
    assert settings.for_behavior("Any").max_steps == 7
    assert settings.checkpoint_settings.results_dir == "here"


def test_the_api_names_settings_and_not_options(tmp_path):
    with pytest.raises(OutputError, match=r"another checkpoint_settings\.run_id") as error:
        Path("ppo").write_text("in the way")
        api.train(quiz_settings(tmp_path), env=echo())
    assert "--" not in str(error.value).replace(str(tmp_path), "")


@pytest.mark.usefixtures("without_updates")
def test_the_apis_warnings_name_settings_too(tmp_path, caplog):
    unused = {"env_settings": {"ray_address": "127.0.0.1:6379", "seed": 1}}
    api.train(quiz_settings(tmp_path, max_steps=20, top=unused), env=echo())
    assert "is not used without env_settings.workers." in caplog.text


def test_the_api_filters_loggers_that_exist_and_leaves_other_logging_alone():
    for module in api._NAMING_OPTIONS:
        assert import_module(f"trainers.{module}").logger.filters == [reword_options]
    assert "trainers" not in logging.getLogRecordFactory().__module__


def test_every_logged_message_that_names_an_option_is_reworded_for_the_api():
    package, naming = ROOT / "trainers", {}
    for file in package.rglob("*.py"):
        module = ".".join(file.relative_to(package).with_suffix("").parts)
        if module.startswith(("cli.", "sweeps.", "envs.standin.")):  # only commands reach these
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("logger."):
                naming |= dict.fromkeys(re.findall(r" --[a-z-]+", ast.unparse(node)), module)
                assert module in api._NAMING_OPTIONS or module not in naming.values()
    record = logging.makeLogRecord({"msg": "".join(naming)})
    assert reword_options(record) and "--" not in record.msg
    assert "episodes" in record.msg


def test_logged_figures_reach_the_console_the_curves_and_the_record(tmp_path, capsys):
    def watch(event, control):
        if isinstance(event, Updated):
            log = control.log("Quiz")
            log.moving_average("Mine/Level", 4.5)
            log.heat_map("Mine/Pairs", [0, 0, 1], [5, 5, 7])
            with log.timed("good part"):
                log.histogram("Mine/Sizes", [1, 1, 2])
            with pytest.raises(KeyError), log.timed("bad part"):
                raise KeyError("lost")

    top = {"console_columns": ["Mine/Level", "Policy/Epsilon", "Typo"]}
    settings = quiz_settings(tmp_path, max_steps=600, top=top)
    run = api.train(settings, env=echo(), callbacks=[watch], progress=True)
    out, err = capsys.readouterr()
    assert re.search(r"Mine/Level 4\.50*, Policy/Epsilon 0\.\d+, Typo -", out)
    assert err.count("Quiz: good part done in") == 1 and "bad part failed after" in err

    (curve,) = api.load_curves(run)
    sizes, pairs = curve.histograms["Mine/Sizes"][0], curve.heat_maps["Mine/Pairs"][0]
    assert (sizes.edges[[0, -1]].tolist(), sizes.counts[[0, -1]].tolist()) == ([1, 2], [2, 1])
    assert (pairs.counts[0, 0], pairs.counts[-1, -1], pairs.y_edges[-1]) == (2, 1, 7)
    launch = run.record.latest
    assert launch.constants["algorithms.optimize.BETA_2"] == 0.999
    assert launch.constants["algorithms.ppo.losses.VALUE_WEIGHT"] == 0.5
    assert [name.rpartition(".")[2] for name in launch.callbacks] == ["watch"]


def test_the_example_notebook_runs(tmp_path, uninstall):
    uninstall("scipy", "pandas")  # which the `plot` extra does not bring
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "Balance: step" in "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3
