"""Training with plug-ins, and using their runs without them."""

import csv
import re
import runpy
import subprocess
import sys
from pathlib import Path
from shutil import which

import numpy as np
import pytest

from tests.support.quizzes import Quiz, echo, learned_score, quiz_settings, says, signs
from tests.support.wine import needs_console_script
from tests.support.wire import ROOT
from trainers import api
from trainers.cli.main import main
from trainers.events import Finished, LessonChanged, Summarized, Updated
from trainers.plugins import PluginError, allow_imports
from trainers.settings.paths import shipped_path
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec

MARKED = """
from pathlib import Path

import numpy as np
from brainyard_example import A2C
from brainyard_example.csv_writer import CSV
from trainers.plugins import RewardSignalPlugin

Path("imported").touch()

class Counter:
    def __init__(self, context, network):
        self.steps = np.zeros(1)
    def rewards(self, transitions):
        return np.zeros(len(transitions.rows))
    def learn(self, transitions, batches):
        self.steps += len(transitions.rows)
    def state_dict(self):
        return {"steps": self.steps}
    def load_state_dict(self, arrays):
        self.steps = arrays["steps"]

COUNTER = RewardSignalPlugin(factory=Counter)
"""
FAULTY = """
from pathlib import Path

from trainers.networks.policy_network import PolicyNetwork
from trainers.plugins import RewardSignalPlugin, StatsWriterPlugin, TrainerPlugin

class Idle:
    update_interval = 64
    def __init__(self, context):
        self.network = PolicyNetwork(context.spec, context.settings.network_settings, context.rng)
    def update(self, trajectories, step):
        return {"Mine/Step": step}

class Crashes(Idle):
    def update(self, trajectories, step):
        return 1 / 0

class Twins(Idle):
    parts = property(lambda self: [self.network])

class Misshapen:
    def __init__(self, context, network): ...
    def rewards(self, transitions):
        return transitions.rewards[:, None]

class Offline:
    def __init__(self, settings, folder): ...
    def __call__(self, summary):
        summary.scalars.clear()
        raise ConnectionError("no server")
    def close(self):
        Path("closed").touch()

IDLE, CRASHES = TrainerPlugin(factory=Idle), TrainerPlugin(factory=Crashes)
TWINS = TrainerPlugin(factory=Twins)
EMPTY = TrainerPlugin(factory=lambda context: object())
SQUASHED = TrainerPlugin(factory=Idle, squashes_actions=True)
MISSHAPEN = RewardSignalPlugin(factory=Misshapen)
OFFLINE, UNBUILT = StatsWriterPlugin(factory=Offline), StatsWriterPlugin(factory="absent:Writer")
"""


def scene_settings(scene, *overrides):
    overrides = (f"env_settings.env_path={scene}", "env_settings.seed=1", *overrides)
    config = Path("a2c.yaml")
    config.write_text("default_settings: {trainer_type: a2c}")
    return api.load_settings(config, overrides=list(map(api.parse_override, overrides)))


def train(settings, **options):
    events = []
    return api.train(settings, callbacks=[lambda e, _: events.append(e)], **options), events


def test_the_example_trainer_is_short():
    assert shipped_path("examples/plugin/brainyard_example/a2c.py").read_text().count("\n") < 80


def test_a2c_learns_balance_with_its_defaults_and_not_without_a_learning_rate(installed, project):
    def score(*overrides):
        settings = scene_settings("balance", "default_settings.max_steps=60000", *overrides)
        api.train(settings)
        return api.evaluate(settings, episodes=24)["Balance"].mean

    assert score() > 10  # random play scores 1.66
    frozen = "default_settings.hyperparameters.learning_rate=0"
    assert score(frozen, "checkpoint_settings.run_id=control") < 3


class Detour(Quiz):
    """The first answer is paid only after the second step. Choice 2 is always masked."""

    def __init__(self, seed=0):
        def pose(rng):
            sign = signs(rng, 1)
            return [[sign], [0 * sign]], lambda _: says(self.first, sign[:, 0])

        spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (3,)))
        super().__init__(spec, pose, seed=seed)

    def _advance(self, actions):
        if len(self.shown) == 2:  # the second step shows whether the first answer was right
            self.first = actions[self.behavior]
            self.shown[1] = [np.float32(3 + self.mark(None))[:, None]]
        return super()._advance(actions)

    def _show(self, endings):
        step = super()._show(endings)
        step.behaviors[0].decisions.masks[:, 2] = False
        return step


def test_dqn_learns_from_the_next_states_value_and_resumes_with_its_steps(installed, tmp_path):
    def settings(name, gamma, **more):
        own = {"trainer_type": "deep_q", "hyperparameters": {}, "max_steps": 2048} | more
        own["reward_signals"] = {"extrinsic": {"gamma": gamma}}
        with allow_imports():
            return quiz_settings(tmp_path / name, time_horizon=1, **own)

    assert learned_score(settings("a", 0.9), Detour) > 0.9
    assert learned_score(settings("control", 0), Detour) < 0.7
    run = api.train(settings("a", 0.9, max_steps=2304, run={"resume": True}), env=Detour())
    masks = run.checkpoint().brains["Quiz"].arrays["replay/next_mask"]
    assert masks.sum(0).tolist() == [2304, 2304, 0]


def test_the_examples_train_together_through_their_entry_points(installed, project):
    settings = scene_settings(
        "balance",
        "default_settings.max_steps=3000",
        "default_settings.summary_freq=1000",
        "default_settings.reward_signals={extrinsic: {}, effort: {strength: 1}}",
        "stats_writers.csv.prefix=Policy/Effort Reward",
        "environment_parameters.unused.curriculum=[{name: a, value: 0, completion_criteria: "
        "{measure: progress, behavior: Balance, threshold: 0.5}}, {name: b, value: 1}]",
    )
    run, events = train(settings)
    with (run.path / "statistics.csv").open() as file:
        rows = [(int(step), tag, float(value)) for _, step, tag, value in csv.reader(file)]
    summaries = [event for event in events if isinstance(event, Summarized)]
    assert [summary.step for summary in summaries[:2]] == [1000, 2000]
    tag = "Policy/Effort Reward"
    assert rows == [(summary.step, tag, summary.scalars[tag]) for summary in summaries]
    assert all(value < 0 for *_, value in rows)
    assert [event.lesson for event in events if isinstance(event, LessonChanged)] == [1]


def test_the_example_trainer_trains_the_example_encoder(installed, project):
    network = "{vis_encode_type: keypoints, encoder_settings: {keypoints: 5}}"
    settings = scene_settings(
        "gridworld",
        "default_settings.max_steps=600",
        f"default_settings.network_settings={network}",
    )
    _, events = train(settings)
    first, *_, last = (event.weights for event in events if isinstance(event, Updated))
    kernels = [name for name in first if name.endswith("/conv/kernel")]
    assert [first[name].shape[-1] for name in kernels] == [5, 5]  # the actor's and the critic's
    assert not any(np.array_equal(first[name], last[name]) for name in kernels)


def test_a_plugin_trainer_plays_against_itself(installed, project):
    self_play = "default_settings.self_play={save_steps: 500, swap_steps: 250}"
    _, events = train(scene_settings("tennis", "default_settings.max_steps=2000", self_play))
    (summary,) = (event for event in events if isinstance(event, Summarized))
    assert summary.scalars["Self-play/ELO"] != 1200


@needs_console_script
@pytest.mark.usefixtures("without_extras")
def test_the_guides_reward_signal_trains_from_one_file_with_the_console_script(project):
    page = shipped_path("docs/guides/plugins.md").read_text(encoding="utf-8")
    for language, name in (("python", "centered.py"), ("yaml", "centered.yaml")):
        project(name, re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    program, *words = re.search(r"`(brainyard centered.*?)`", page)[1].split()
    script = which(program, path=Path(sys.executable).parent)
    subprocess.run([script, *words, "--set=behaviors.*.max_steps=1500"], check=True)
    assert "Policy/Signal Reward" in Path("results/balance/metrics.jsonl").read_text()


def test_only_training_imports_the_plugins_of_a_stored_run(installed, project, capsys):
    module, mark = project("marked.py", MARKED), Path("imported")
    config = """
    default_settings:
      trainer_type: marked:A2C
      max_steps: 1000
      reward_signals: {extrinsic: {}, "marked:COUNTER": {}}
    stats_writers: {"marked:CSV": {}}
    """
    main([str(project("a.yaml", config)), "--env=balance", "--train", "--run-id=a"])
    run, resume = api.load_run("results/a"), ["balance", "--train", "--resume", "--run-id=a"]
    before = run.checkpoint().brains["Balance"]

    def use_the_run():
        for words in (["runs"], ["runs", "a"], ["report", "a"], ["export", "a"]):
            main(words)
        main(["evaluate", "balance", "--run-id=a", "--episodes=2"])
        api.play(run.settings, callbacks=[lambda _, control: control.stop()])
        assert api.load_settings(run.path / "configuration.yaml").default_settings.max_steps == 1000
        assert not mark.exists()

    mark.unlink()
    del sys.modules["marked"]
    use_the_run()
    module.unlink()
    use_the_run()
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        main(resume)
    assert "The trainer 'marked:A2C' cannot be loaded" in "".join(capsys.readouterr())

    project("marked.py", MARKED)
    main([*resume, "--set=behaviors.*.max_steps=2000"])
    assert mark.exists()
    assert "default_settings.max_steps" in (changes := run.record.latest.changes)
    assert [key for key in changes if "marked" in key or "hyperparameters" in key] == []
    after = run.checkpoint().brains["Balance"]
    assert after.arrays["adam/steps"] > before.arrays["adam/steps"] > 0
    np.testing.assert_array_equal(after.arrays["marked:COUNTER/steps"], [after.step])


def test_a_minimal_trainer_is_summarized_although_every_writer_fails(project, caplog):
    project("faulty.py", FAULTY)
    writers = {"stats_writers": {"faulty:OFFLINE": {}, "faulty:UNBUILT": {}}}
    behavior = {"trainer_type": "faulty:IDLE", "max_steps": 512, "summary_freq": 128}
    settings = quiz_settings("results", hyperparameters={}, top=writers, **behavior)
    _, events = train(settings, env=echo())
    assert isinstance(events[-1], Finished)
    assert events[-1].complete
    summaries = [event for event in events if isinstance(event, Summarized)]
    assert len(summaries) == 4
    assert all("Mine/Step" in summary.scalars for summary in summaries)
    assert caplog.text.count("writer 'faulty:OFFLINE' failed: ConnectionError: no server") == 1
    assert caplog.text.count("writer 'faulty:UNBUILT' cannot be built") == 1
    assert Path("closed").exists()


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ({"trainer_type": "faulty:CRASHES"}, r"'faulty:CRASHES' failed: ZeroDiv.*faulty.py, line"),
        ({"trainer_type": "faulty:EMPTY"}, r"'faulty:EMPTY' cannot be built.*'network'"),
        ({"trainer_type": "faulty:TWINS"}, "two of its parts save an array named 'actor/"),
        ({"trainer_type": "faulty:SQUASHED"}, "squashes_actions differs"),
        (
            {"trainer_type": "a2c", "reward_signals": {"faulty:MISSHAPEN": {}}},
            r"^The reward signal 'faulty:MISSHAPEN' failed.*should have the shape",
        ),
    ],
)
def test_a_failure_in_training_names_the_plugin(installed, project, behavior, message):
    project("faulty.py", FAULTY)
    settings = quiz_settings("results", hyperparameters={}, **behavior)
    with pytest.raises(PluginError, match=message):
        api.train(settings, env=echo())


def test_the_csv_writer_leaves_no_formula(tmp_path):
    module = runpy.run_path(ROOT / "examples/plugin/brainyard_example/csv_writer.py")
    module["CSVWriter"](module["CSVSettings"](), tmp_path)(
        Summarized("@Ball", 5, {"=1+1": -2.0, "Goals": 1.0})
    )
    rows = (tmp_path / "statistics.csv").read_text().splitlines()
    assert rows == ["'@Ball,5,'=1+1,-2.0", "'@Ball,5,Goals,1.0"]
