"""Seeds, notebooks, logged figures, and what the record keeps."""

import contextlib
import io
import logging
import re
import socket
import subprocess
import threading
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.support.events import played, started
from tests.support.experiments import git
from tests.support.quizzes import echo, quiz_settings
from tests.support.wire import ROOT, free_port
from trainers import api
from trainers.cli.main import main
from trainers.console import ConsoleView
from trainers.envs.standin.executable import write_player
from trainers.errors import OutputError, SettingsError
from trainers.events import Updated
from trainers.runs.record.recorder import Recorder
from trainers.runs.record.secret_files import may_hold_secrets
from trainers.settings.run import RunSettings
from trainers.summaries import values


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_seeds_train_in_turn_end_with_a_report_and_resume(capsys):
    Path("c.yaml").write_text("default_settings: {max_steps: 60, time_horizon: 5}")
    words = ["train", "balance", "--config=c.yaml", "--seed=7"]
    main([*words, "--seeds=1"])
    main(["train", "--run-id=balance", "--set=env_settings.seed=7", "--seeds=2", "--resume"])
    with pytest.raises(SystemExit, match="2"):  # a run's own config is not the user's
        main(["results/balance-seed7/configuration.yaml", "--run-id=other", "--annotate"])
    runs = [api.load_run(f"results/balance-seed{seed}") for seed in (7, 8)]
    assert [[each.seed for each in run.record.launches] for run in runs] == [[7, 7], [8]]
    assert [run.brains["Balance"].step for run in runs] == [60, 60]
    assert capsys.readouterr().out.strip().endswith("balance-report.html")
    assert "2 runs" in Path("results/balance-report.html").read_text("utf-8")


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


def test_a_histogram_spreads_its_numbers_out_despite_outliers():
    numbers = np.append(np.random.default_rng(0).normal(size=1000), [1e9, -1e6])
    histogram = values.histogram("tag", numbers).histo
    assert sum(histogram.bucket) == 1002 and max(histogram.bucket) < 200
    assert histogram.bucket[0] == histogram.bucket[-1] == 1
    assert values.histogram("tag", [0] * 999 + [1]).histo.max == 1


def test_the_table_keeps_moving_while_the_loop_waits(monkeypatch):
    class Terminal(io.StringIO):
        encoding = "utf-8"

        def isatty(self):
            return True

        def write(self, text):
            if "learning or saving for 1m" in text:
                drawn.set()

    drawn, now = threading.Event(), [0.0]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout", Terminal())
    with ConsoleView(RunSettings(), clock=lambda: now[0]) as view:
        view(started())
        view(played({"Ball": 10}))
        now[0] = 65.0
        assert drawn.wait(60)


def record(**start):
    settings = RunSettings(
        default_settings={"trainer_type": "mine:Trainer"}, checkpoint_settings=start
    )
    (folder := Path("results/ppo")).mkdir(parents=True, exist_ok=True)
    with Recorder(folder, settings):
        return api.load_run(folder)


def test_a_clean_project_can_be_required_and_untracked_sources_are_kept():
    Path("Agent.cs").write_text("class Agent {}")
    for words in ["init"], ["add", "."], ["commit", "-m", "Begin"]:
        git(*words)
    assert record(require_clean=True).record.latest.plugins == {"trainer mine:Trainer": "mine"}

    Path("new").mkdir()
    files = {"reward.py": "x = 1", "secrets.yaml": "a: b", "keys.py": "API_KEY = 'abcd1234efgh'"}
    for name, text in (files | {"big.json": "0" * 300_000, "art.png": ""}).items():
        Path("new", name).write_text(text)
    with pytest.raises(SettingsError, match="has untracked files: new/"):
        record(require_clean=True)
    run = record()
    assert run.record.latest.git.kept == ["new/reward.py"]
    assert (run.path / "run_sources/1/untracked/new/reward.py").read_text() == "x = 1"
    Path("Agent.cs").write_text("class Other {}")
    with pytest.raises(SettingsError, match=r"tracked files in .* have changed"):
        record(require_clean=True)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ('{"private_key": "-----BEGIN PRIVATE KEY-----"}', True),
        ("export URI=https://me:pw@example.org", True),
        ("hf upload --token abcdefgh", True),
        ('wandb.login(key="abcdefgh")', True),
        ('api_key: str = "abcdefgh"', True),
        ("password: F@ke!passw0rd", True),
        ("CancellationToken token = source.Token;", False),
        ('string key = "high_score";', False),
        ('token = os.environ["TOKEN"]', False),
    ],
)
def test_a_files_text_can_show_that_it_holds_a_secret(text, secret):
    assert may_hold_secrets(["notes.py"], text.encode(), []) == secret


def test_a_game_that_is_started_elsewhere_connects_through_a_tunnel(tmp_path):
    """The relay stands for `ssh -L`: the game knows only its own machine's port."""

    def pump(source, target):
        with source, contextlib.suppress(OSError):  # either end may close first
            while data := source.recv(65536):
                target.sendall(data)

    def relay():
        inner, _ = tunnel.accept()
        outer = socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=pump, args=(outer.dup(), inner.dup()), daemon=True).start()
        pump(inner, outer)

    def start_game(record):
        if "Listening on port" in record.getMessage():
            threading.Thread(target=relay, daemon=True).start()
            build = write_player(tmp_path / "Remote", "balance")
            games.append(subprocess.Popen([build, "--mlagents-port", str(tunnel.getsockname()[1])]))
        return True

    port, games = free_port(), []
    logger = logging.getLogger("trainers.envs.unity.environment")
    with socket.create_server(("127.0.0.1", 0)) as tunnel, pytest.MonkeyPatch.context() as patch:
        patch.setattr(logger, "filters", [start_game])
        patch.setattr(logger, "isEnabledFor", lambda _: True)
        settings = api.load_settings(overrides={"env_settings.editor_port": port})
        try:
            assert api.inspect_game(settings)["Balance"].actions.continuous == 2
        finally:
            games[0].kill()
            games[0].wait()


def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "Balance: step" in "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3


@pytest.mark.parametrize("broken", ["configuration.yaml", "run.json"])
def test_a_named_config_resumes_a_run_with_a_broken_file_on_its_own_seed(broken):
    Path("c.yaml").write_text("default_settings: {max_steps: 60, time_horizon: 5}")
    main(["train", "balance", "--config=c.yaml", "--seed=7"])
    Path("results/balance", broken).write_text("{[")
    main(["train", "balance", "--config=c.yaml", "--resume", "--set=behaviors.*.max_steps=120"])
    run = api.load_run("results/balance")
    assert (run.brains["Balance"].step, run.settings.env_settings.seed) == (120, 7)
    assert run.record.latest.callbacks == []  # the console is not the user's code
