import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from trainers.envs.launch import open_environment, parse_arguments
from trainers.errors import GameError, MissingPackageError, SettingsError
from trainers.settings.load import load_config
from trainers.settings.run import EnvSettings, RunSettings

ROOT = Path(__file__).parents[2]


def launch(game, side_channels=(), **env):
    settings = RunSettings(env_settings=EnvSettings(env_path=game, seed=1, **env))
    return open_environment(settings, log_dir=None, side_channels=side_channels)


def first_agents(env):
    with closing(env):
        parts = [part for step in env.poll(1) for part in step.behaviors]
    return [(part.behavior.name, len(part.decisions.ids)) for part in parts]


def test_each_form_opens_its_kind_of_game():
    assert first_agents(launch("gym:CartPole-v1", num_envs=3)) == [("CartPole-v1", 3)]
    assert first_agents(launch("balance")) == [("Balance", 12)]
    skirmish = "pettingzoo:tests.support.python_games"
    env = launch(skirmish, num_envs=2, env_args=("names=['ant_0', 'ant_1', 'ant_2']",))
    assert first_agents(env) == [("ant", 4)]


@pytest.mark.parametrize("game", [None, "./balance", "builds/Walker"])
def test_everything_else_is_unity(game, monkeypatch):
    def players(env, engine, *, log_dir, side_channels, may_quit, first_player):
        return env.env_path, side_channels

    monkeypatch.setattr("trainers.envs.unity.environment.UnityPlayers", players)
    assert launch(game, side_channels=["channel"]) == (game, ["channel"])


def test_a_scene_imports_no_other_kind_of_game():
    script = (
        "import sys; from tests.envs.test_launch import launch; launch('balance');"
        "print({'gymnasium', 'pettingzoo', 'grpc', 'tensorflow'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.strip() == "set()"


@pytest.mark.parametrize(
    ("game", "arguments", "cause"),
    [
        ("gym:CartPol-v1", (), "Did you mean: `CartPole`"),
        ("gym:CartPole-v9", (), "version `v9`"),
        ("gym:", (), "Malformed environment ID"),
        ("gym:my_tasks:Maze-v0", (), "No module named 'my_tasks'"),
        ("gym:CartPole-v1", ("gravty=1",), "unexpected keyword argument 'gravty'"),
        ("pettingzoo:my_game", (), "No module named 'my_game'"),
        ("pettingzoo:json", (), "no parallel_env"),
        ("pettingzoo:tests.support.python_games", ("size=3",), "keyword argument 'size'"),
    ],
)
def test_a_game_that_cannot_start_names_the_cause(game, arguments, cause):
    with pytest.raises(GameError, match=f"Cannot start {game}: .*{cause}"):
        launch(game, env_args=arguments)


@pytest.mark.parametrize(
    ("game", "package"), [("gym:A-v0", "gymnasium"), ("pettingzoo:a", "pettingzoo")]
)
def test_a_missing_extra_says_what_to_install(game, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingPackageError, match=f"pip install {package}"):
        launch(game)


@pytest.mark.parametrize("game", ["balance", "gym:CartPole-v1", "pettingzoo:a"])
def test_only_unity_takes_side_channels(game):
    with pytest.raises(SettingsError, match=r"cannot use side channels \(object\)"):
        launch(game, side_channels=[object()])


def test_a_scene_refuses_arguments():
    with pytest.raises(SettingsError, match="takes no --env-args"):
        launch("balance", env_args=("size=3",))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("-1e-3", -0.001),
        ("false", False),
        ("TRUE", True),
        ("None", None),
        ("null", None),
        ("[1, 2]", [1, 2]),
        ("4x4", "4x4"),
        ("human", "human"),
        ("'7'", "7"),
        ("a=b", "a=b"),
        ("", ""),
        (r"C:\maps\one.xml", r"C:\maps\one.xml"),
        ("exit()", "exit()"),
    ],
)
def test_argument_values_are_literals_or_text(text, value):
    parsed = parse_arguments([f"key={text}"])["key"]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("word", ["gravity", "--gravity=3", "=3"])
def test_an_argument_without_a_key_is_refused(word):
    with pytest.raises(SettingsError, match="key=value"):
        parse_arguments([word])


@pytest.mark.parametrize(
    ("game", "needs"),
    [
        ("gym:CartPole-v1", "gymnasium"),
        ("gym:CartPoleNoVel-v1", "gymnasium"),
        ("gym:Acrobot-v1", "gymnasium"),
        ("gym:Pendulum-v1", "gymnasium"),
        ("gym:LunarLander-v3", "Box2D"),
        ("gym:Hopper-v5", "mujoco imageio"),
        ("pettingzoo:mpe2.simple_speaker_listener_v4", "mpe2"),
    ],
)
def test_shipped_configs_name_their_games_behaviors(game, needs, caplog):
    for package in needs.split():
        pytest.importorskip(package)
    name = game.partition(":")[2].removeprefix("mpe2.")
    settings = load_config(ROOT / "config" / "gym" / f"{name}.yaml")
    assert not caplog.records
    assert set(dict(first_agents(launch(game)))) == set(settings.behaviors)
    tuned = {name: each for name, each in settings.behaviors.items() if not each.auto}
    for behavior_name, behavior in tuned.items():
        rollout = behavior.time_horizon * settings.env_settings.num_envs
        rollouts = 4 if behavior_name == "speaker" else 1  # its advantages are noisy
        assert behavior.hyperparameters.buffer_size == rollouts * rollout
