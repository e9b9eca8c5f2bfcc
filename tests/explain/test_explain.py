import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import gymnasium
import numpy as np
import pytest

from tests.support.contests import ANSWER, Recall, RedAndBlue
from tests.support.planted import CONSTANT, CUE, NAME, RAYS, Signals, rays, reading_model
from tests.support.wire import free_port
from trainers import api
from trainers.cli.main import main
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.standin.executable import write_player
from trainers.settings.run import RunSettings
from trainers.specs import ObservationSpec, ray_layout

READER = Signals.behaviors["Reader"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explain(scene, models, behavior=None, **options):
    settings = RunSettings(
        default_settings=behavior or {},
        env_settings={"seed": 1},
        checkpoint_settings={"models": models},
    )
    game = SceneEnvironment(f"{scene.__module__}:{scene.__name__}", 1)
    return api.explain(settings, env=game, **{"seconds": 1e6} | options)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


class Hint(gymnasium.Env):
    """Input 2 is the answer. Where it is 0, input 0 is. Input 1 is noise, and the largest."""

    observation_space = gymnasium.spaces.Box(-2, 2, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.choice
        self.seen = np.float32([draw([-1, 1]), draw([-2, 2]), draw([-1, 1, -1, 1, 0])])
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == ((self.seen[2] or self.seen[0]) > 0)), True, False, {}


def test_a_trained_agents_cue_is_first_and_its_noise_last():
    gymnasium.register("Hint-v0", Hint, disable_env_checker=True)
    game = {"env_path": "gym:Hint-v0", "num_envs": 16, "seed": 1}
    fast = {"batch_size": 128, "buffer_size": 512, "learning_rate": 3e-3}
    behavior = {
        "max_steps": 8000,
        "hyperparameters": fast,
        "network_settings": {"hidden_units": 32},
    }
    run = api.train(RunSettings(default_settings=behavior, env_settings=game))
    found = api.explain(run.settings, episodes=400, seconds=1e6)["Hint-v0"]
    assert [each.indices for each in found.inputs] == [[2], [0], [1]]
    assert [each.use for each in found.inputs] == ["used", "used", "ignored"]
    assert found.inputs[0].score.high < found.inputs[1].score.mean < found.score.low
    assert min(found.score_without_ignored.low, found.score.low) > 0.95


@pytest.mark.parametrize(
    ("sensor", "index", "first"),
    [
        (1, 21, (RAYS, "tag 1", [1, 6, 11, 16, 21, 26])),
        (2, 2, ("Buffer", "feature 2", [2])),
        (3, 0, ("Camera", "image", [0, 1, 2])),
    ],
)
def test_each_kind_of_sensor_is_grouped_and_found(sensor, index, first):
    models = {"Reader": reading_model("m.onnx", READER, sensor, index)}
    found = explain(Signals, models)["Reader"]
    [used] = (each for each in found.inputs if each.use == "used" and each.label != "all entities")
    assert (used.sensor, used.label, used.indices) == first
    assert used.effect == pytest.approx(1, abs=0.2)
    assert used.score.high < 0.7 < 0.99 < found.score_without_ignored.mean


def test_the_command_explains_a_build_with_no_tensorflow_and_text_stays_text(tmp_path):
    build = write_player(tmp_path / "Game", "tests.support.planted:Signals")
    model = reading_model("m.onnx", READER, 0, CUE)
    words = ["explain", f"--env={build}", f"--model=Reader={model}", f"--base-port={free_port()}"]
    words += ["--json", "--seed=1", "--episodes=16", "--seconds=1e6"]
    code = f"import sys, trainers.cli.main as m; m.main({words}); "
    code += "sys.exit('tensorflow' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE)
    found = json.loads(printed.stdout)["Reader"]
    effects = [each["effect"] for each in found["inputs"]]
    assert effects == sorted(effects, reverse=True)
    assert (found["inputs"][0]["sensor"], found["inputs"][0]["indices"]) == (NAME, [CUE])
    constant = [each["label"] for each in found["inputs"] if each["use"] == "constant"]
    assert constant == [f"input {CONSTANT}", "tag 2"]
    assert found["never_taken"] == [{"branch": 0, "choice": 2}]

    page = Page(tmp_path / "explain.html")
    assert all(words in page.text for words in (NAME, "Best episode", "Typical", "Worst", "never"))
    assert f"input 0 to {CUE - 1}, {CUE + 1} to {CONSTANT - 1}" in page.text
    assert int(re.search(r"over ([\d,]+) decisions", page.text)[1].replace(",", "")) >= 1000
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    frames = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(frames) == 3 * 4 and all(each.startswith("data:image/png") for each in frames)


def test_each_step_shows_its_reward_and_actions_beside_the_input_that_led_to_them(tmp_path):
    models = {"Reader": reading_model("m.onnx", READER, 0, CUE, gain=2, bias=-1)}
    explain(Signals, models, output="page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    totals = [float(total) for total in re.findall(r"episode: reward ([\d.]+)", page)]
    assert len(totals) == 3 and totals[0] >= totals[1] > totals[2]

    rows = re.findall(r'<tr><td class="number">\d.*?</tr>', page, re.DOTALL)
    steps = [re.sub("<.*?>", " ", row).split() for row in rows if "<img" in row]
    assert len(steps) == 3 * Signals.time_limit
    for _, reward, choice, probability, taken, mean, _, _, cue, *_ in steps:
        is_right = float(choice) == float(cue)  # which these logits, 1 apart, make 73% likely
        assert (reward, probability) == (("0.333", "73%") if is_right else ("0.000", "27%"))
        assert taken == mean == f"{np.tanh(float(cue)):.2f}"


def test_an_input_that_is_only_remembered_counts():
    def found(remember):
        model = reading_model("m.onnx", ANSWER, 0, 0, bias=0, remember=remember)
        return explain(Recall, {"Recall": model}, {"self_play": {}}, episodes=200)["Recall"]

    remembering, forgetting = found(True), found(False)
    assert remembering.measure == "win rate"
    assert remembering.inputs[0].score.high < 0.3 < remembering.score.mean == 0.5
    assert forgetting.inputs[0].score.high > 0.4


def test_each_side_of_an_asymmetric_game_gets_its_own_win_rate():
    models = {
        "Red": reading_model("red.onnx", ANSWER, 0, 0, bias=0),
        "Blue": reading_model("blue.onnx", ANSWER, 0, 0, gain=0, bias=0),
    }
    found = explain(RedAndBlue, models, {"self_play": {}}, episodes=200, output="page.html")
    red, blue = found["Red"], found["Blue"]
    rates = red.score.mean, red.inputs[0].score.mean, blue.score.mean
    assert rates == pytest.approx((7 / 8, 1 / 2, 1 / 8), abs=0.08)  # Blue guesses
    assert blue.inputs[0].use == "ignored"


class Endless(Signals):
    default_agents, time_limit = 2, 10**9


def test_play_is_bounded_in_time_and_memory_if_no_episode_ends(tmp_path, monkeypatch, caplog):
    ticks = iter(range(10**9))
    monkeypatch.setattr("trainers.evaluation.session.monotonic", lambda: next(ticks))
    monkeypatch.setattr("trainers.explain.recording.MAX_BYTES", 0)
    models = {"Reader": reading_model("m.onnx", READER, 0, CUE)}
    found = explain(Endless, models, seconds=40, output="page.html")["Reader"]
    assert (found.inputs[0].indices, found.score) == ([CUE], None)
    assert "raise seconds or lower episodes" in caplog.text
    text = Page(tmp_path / "page.html").text
    assert "still in play" in text and "steps left out" in text
    assert "Best episode" in text and "Typical" not in text  # there are only two


def test_another_file_is_not_replaced(tmp_path, capsys):
    (tmp_path / "explain.html").write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(["explain", "--env=balance", "--model=Balance=m.onnx"])
    assert "Choose another --output" in capsys.readouterr().err
    assert (tmp_path / "explain.html").read_text() == "mine"


@pytest.mark.parametrize(("count", "tags"), [(7, 3), (5, 5), (3, 4), (1, 7), (9, 0)])
def test_the_layout_of_rays_is_told_from_their_readings(count, tags):
    random = np.random.default_rng(0)
    hits = random.choice([-1, 1 if tags else -2], (50, count))
    readings = rays(hits, random, tags).reshape(50, -1)
    sensor = ObservationSpec(readings.shape[1:], "RayPerceptionSensor")
    assert ray_layout(sensor, readings).shape == (1, count, tags + 2)
    assert ray_layout(sensor, random.random(readings.shape)) is None
