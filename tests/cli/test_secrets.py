"""`--env-args` reach the game, and no file that is shared."""

import json
import logging
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.experiments import make_run
from tests.support.saved_runs import contents
from tests.support.wire import free_port
from trainers import api
from trainers.api import load_run
from trainers.distributed.cluster import ClusterError
from trainers.envs import launch
from trainers.envs.standin.executable import write_player
from trainers.errors import GameError
from trainers.errors.advice import program
from trainers.report.comparison import group_runs
from trainers.settings.load import load_config
from trainers.settings.secrets import Secrets
from trainers.sweeps.record import SweepFolder, Trial, read_record

STORED = Path(__file__).parents[1] / "end_to_end" / "stored_runs"
SECRET = "made-up-value"
IN_CONFIG = f"env_settings:\n  env_args:  # for the server\n  - --token\n  - {SECRET}\n"


def holding(text, folder="results"):
    files = contents(Path(folder)).items()
    return [name for name, content in files if text.encode() in (content or b"")]


@pytest.fixture
def launches(monkeypatch):
    """The arguments that each game was started with. The game fails, and quotes them."""
    seen = []

    def start(game, env):
        seen.append(env.env_args)
        raise GameError(f"Cannot start with {' '.join(env.env_args)}")

    monkeypatch.setattr(launch, "_open_adapter", start)
    return seen


@pytest.mark.parametrize(
    "options",
    [
        f"--env-args --token {SECRET}",
        f"--env-a --token {SECRET}",
        f"--set 'env_settings.env_args=[--token, {SECRET}]'",
        "--config mine.yaml",
    ],
)
def test_a_secret_is_stored_in_one_folder_and_a_resume_gets_it(brainyard, launches, options):
    Path("mine.yaml").write_text(IN_CONFIG)
    brainyard(f"gym:Game --train {options}")
    assert "ppo/run_secrets/env_args.json" in holding(SECRET)
    Path("results/ppo").rename("results/moved")
    assert "edited" not in brainyard("--resume --run-id moved").err
    brainyard("results/moved/run_sources/1/configuration.yaml --run-id again")
    assert launches == [("--token", SECRET)] * 3
    assert {Path(name).parts[1] for name in holding(SECRET)} == {"run_secrets"}


@pytest.mark.usefixtures("without_updates")
def test_a_players_log_shares_no_argument_even_while_it_runs():
    write_player(Path("Game"), "balance")
    game = {"env_path": "Game", "env_args": ["-token", SECRET], "base_port": free_port()}
    during = set()
    api.train(
        api.load_settings(overrides={"env_settings": game, "behaviors.*.max_steps": 20}),
        callbacks=[lambda *_: during.update(holding(SECRET))],
    )
    assert during == {"ppo/run_secrets/env_args.json", "ppo/run_secrets/logs/Player-0.log"}
    assert holding(SECRET) == ["ppo/run_secrets/env_args.json"]
    assert "<hidden>" in Path("results/ppo/run_logs/Player-0.log").read_text()


def test_a_trials_log_is_masked_as_it_is_written():
    tuning = pytest.importorskip("trainers.sweeps.tuning")
    with tuning._logging_to(log := Path("trial.log"), Secrets([SECRET])):
        logging.getLogger("trainers.game").warning("Cannot use %s", SECRET)
        assert log.read_text() == "Cannot use <hidden>\n"


def test_a_run_without_its_secrets_never_starts_the_game_on_a_placeholder(brainyard, launches):
    brainyard(f"gym:Game --train --env-args token={SECRET}")
    shutil.rmtree("results/ppo/run_secrets")
    assert "again with --env-args" in brainyard("--resume").err
    brainyard("--resume --env-args token=new")
    assert launches == [(f"token={SECRET}",), ("token=new",)]


def test_a_lost_argument_is_not_taken_for_the_one_that_replaces_it(brainyard):
    shutil.rmtree(make_run("a", sets=["env_settings.env_args=[old]"]) / "run_secrets")
    make_run("a", sets=["env_settings.env_args=[new]"], resume=True)
    make_run("b", sets=["env_settings.env_args=[new]"])
    row = json.loads(brainyard("runs a b --json").out)["env_settings.env_args"]
    assert row == {"a": ["set 1 (not kept)", "set 2 (not shown)"], "b": ["set 2 (not shown)"]}


@pytest.mark.parametrize(("shared", "groups"), [(False, ["ab", "c"]), (True, ["a", "b", "c"])])
def test_runs_pool_only_if_their_arguments_are_known_to_be_the_same(shared, groups):
    runs = []
    for seed, (name, level) in enumerate(zip("abc", "xxy", strict=True)):
        runs.append(load_run(make_run(name, seed=seed, sets=[f"env_settings.env_args=[{level}]"])))
        if shared:
            shutil.rmtree(runs[-1].path / "run_secrets")
    assert ["".join(group.runs) for group in group_runs(runs)] == groups


def test_a_run_that_kept_part_of_its_arguments_in_the_open_resumes(brainyard, launches):
    """Version 0.2.0 hid only what looked secret, and kept its copies in `run_sources`."""
    Path("mine.yaml").write_text(f"env_settings: {{env_args: [-hard, token={SECRET}]}}")
    run = shutil.copytree(STORED / "auto-ppo", Path("results/ppo"))
    stored = ["-hard", "token=<secret-1>"]
    record = json.loads((run / "run.json").read_text())
    [first] = record["launches"]
    first["settings"]["env_settings"]["env_args"] = stored
    first["sources"] = {str(Path("mine.yaml").absolute()): "run_sources/1/files/config.yaml"}
    (run / "run.json").write_text(json.dumps(record))
    for name in "configuration.yaml", "run_sources/1/files/config.yaml":
        (run / name).write_text(f"env_settings: {{env_args: {json.dumps(stored)}}}")
    (run / "run_secrets").mkdir()
    (run / "run_secrets/env_args.json").write_text(json.dumps([SECRET]))
    assert "edited" not in brainyard("gym:Game --resume").err
    assert launches == [("-hard", f"token={SECRET}")]


def test_a_printed_command_never_starts_the_game_without_its_arguments(brainyard, launches):
    make_run("ppo", sets=["env_settings.env_args=[-earlier]"])
    err = brainyard(f"gym:Game --train --env-args -x {SECRET}").err
    assert SECRET not in err
    forced = shlex.split(err.splitlines()[-1])[len(program()) :]
    assert "--force" in forced
    assert "again with --env-args" in brainyard(shlex.join(forced)).err
    assert launches == []


def test_a_changed_secret_is_reported_without_its_values(caplog):
    caplog.set_level("INFO")
    make_run("a", sets=[f"env_settings.env_args=[--token, {SECRET}-1]"])
    make_run("a", sets=[f"env_settings.env_args=[--token, {SECRET}-2]"], resume=True)
    assert "['<secret-1>', '<secret-2>'] -> ['<secret-1>', '<secret-3>']" in caplog.text
    assert holding(SECRET) == ["a/run_secrets/env_args.json"]


@pytest.mark.parametrize("unmasked", [False, True])
def test_the_report_tells_arguments_apart_and_shows_none(brainyard, unmasked):
    for name in "ab":
        words = json.dumps(["--token", f"{SECRET}-{name}", "--server", "private-host"])
        run = make_run(name, sets=[f"env_settings.env_args={words}"])
        if unmasked:  # as the first release stored it, with a sweep's comment
            record = Secrets.read(run).reveal(json.loads((run / "run.json").read_text()))
            record["launches"][0]["comment"] = f"env_args={words}"
            (run / "run.json").write_text(json.dumps(record))
            shutil.rmtree(run / "run_secrets")
    assert brainyard("report a b").status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "set 1 (not shown)" in page and "set 2 (not shown)" in page
    assert SECRET not in page and "private-host" not in page
    compared = brainyard("runs a b").out
    assert "set 2 (not shown)" in compared and "private-host" not in compared
    assert SECRET not in compared + brainyard("runs --json").out


@pytest.mark.parametrize(
    ("options", "space"),
    [
        (f"--env-args --token {SECRET}", "env_settings.num_envs: [1, 2]"),
        ("--config mine.yaml", "env_settings.num_envs: [1, 2]"),
        ("", f"env_settings.env_args: [[--token, {SECRET}], [--other]]"),
    ],
)
def test_a_sweep_stores_a_secret_in_one_folder(brainyard, monkeypatch, options, space):
    pytest.importorskip("ray")

    def refuse(address):
        raise ClusterError("Ray would start here.")

    monkeypatch.setattr("trainers.sweeps.launch.ray_session", refuse)
    Path("mine.yaml").write_text(IN_CONFIG)
    Path("space.yaml").write_text(f"space:\n  {space}")
    for resume in ("", "--resume"):
        line = f"sweep gym:Game --space space.yaml {resume} {options}"
        assert "Ray would start" in brainyard(line).err
    folder = Path("results/sweep")
    record = read_record(folder)
    record.trials.append(Trial(number=0, values={}, seeds=[1], status="failed", error=SECRET))
    SweepFolder(folder).save(record)
    setup = record.setup
    values = {key: choices[0] for key, choices in setup.search_space.space.items()}
    best = SweepFolder(folder).write_best(setup, Trial(number=1, values=values, seeds=[1]))
    assert load_config(best).env_settings.env_args == ("--token", SECRET)
    assert {Path(name).parts[1] for name in holding(SECRET)} == {"run_secrets"}
