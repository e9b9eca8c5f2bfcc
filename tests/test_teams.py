"""Self-play and MA-POCA learn tasks that need them, and their controls do not."""

import json
import shutil

import numpy as np
import pytest

from tests.support.batches import played
from tests.support.contests import ANSWER
from tests.support.events import pinned
from tests.support.quizzes import quiz_settings
from trainers import api
from trainers.algorithms.base import TrainerContext
from trainers.algorithms.build import build_trainer
from trainers.cli.main import main
from trainers.envs.scenes.catalog import SCENES, load_scene
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scores import mean_rewards
from trainers.events import BrainStarted, LessonChanged, Played, Updated
from trainers.policies.snapshot import SnapshotPolicy
from trainers.rollout.trajectory import GroupmateSteps
from trainers.settings.paths import shipped_path


def scene_settings(scene, folder, *changes):
    common = f"env_settings.env_path={scene}", "env_settings.seed=1"
    place = f"checkpoint_settings.results_dir={folder}", f"checkpoint_settings.run_id={scene}"
    overrides = [api.parse_override(text) for text in (*common, *place, *changes)]
    return api.load_settings(shipped_path(f"config/{scene}.yaml"), overrides=overrides)


def train(settings):
    events = []
    run = api.train(settings, callbacks=[lambda event, _: events.append(pinned(event))])
    return run, events


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def reward_of(path, scene):
    """Play a model, with the scene's script on any other team."""
    model = api.load_policy(path)

    def act(_, decisions):
        no_memory = np.zeros((len(decisions.ids), 0))
        return model.decide(decisions.observations, decisions.masks, no_memory).actions

    game = SceneEnvironment(scene, seed=9, agents=1200)
    (reward,) = mean_rewards(game, act, 1, opponent=load_scene(scene).script()).values()
    return reward


@pytest.fixture(scope="module")
def tennis(tmp_path_factory):
    """A run whose rackets shrink once its ELO passes 1250."""
    criteria = {"behavior": "Tennis", "measure": "elo", "threshold": 1250}
    lessons = [
        {"name": "Wide", "value": 0.35, "completion_criteria": criteria},
        {"name": "Narrow", "value": 0.3},
    ]
    settings = scene_settings(
        "tennis",
        tmp_path_factory.mktemp("tennis"),
        "behaviors.*.max_steps=30000",
        "behaviors.*.checkpoint_interval=3000",
        "behaviors.*.keep_checkpoints=0",
        f"environment_parameters.reach.curriculum={json.dumps(lessons)}",
    )
    run, events = train(settings)
    steps = sorted(int(path.stem[7:]) for path in run.path.glob("Tennis/Tennis-[0-9]*.onnx"))
    return run, events, steps[0]


def test_self_play_beats_a_script_that_it_never_met_and_that_beats_its_early_self(tennis):
    run, _, early = tennis
    assert reward_of(run.path / "Tennis.onnx", "tennis") > 0.3
    assert reward_of(run.models(early)["Tennis"], "tennis") < -0.3


def test_self_play_beats_its_early_self_and_ties_with_its_present_self(tennis, capsys, monkeypatch):
    run, _, early = tennis
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(run.path.parent))

    def against(opponent, *more):
        where = f"--results-dir={run.path.parent}", "--run-id=tennis", "--seed=2"
        main(["evaluate", *where, "--episodes=300", f"--against={opponent}", *more])
        return capsys.readouterr().out

    assert json.loads(against(early, "--json"))["low"] > 0.8
    assert json.loads(against("random", "--json"))["low"] > 0.8
    tied = json.loads(against("tennis", "--json"))
    assert tied["wins"] + tied["draws"] + tied["losses"] == 300
    assert 0.4 < tied["rate"] < 0.6
    for opponent in "~/tennis/Tennis.onnx", "~/tennis":
        assert "Win rate, with a draw as half" in against(opponent, "--episodes=20")


def test_the_rating_rises_ends_a_lesson_and_reaches_tensorboard(tennis):
    run, events, _ = tennis
    (change,) = only(LessonChanged, events)
    assert change.explanation.startswith("The ELO of Tennis is 125")
    (curve,) = api.load_curves(run)
    assert curve.scalars["Self-play/ELO"][-1].value == only(Played, events)[-1].ratings["Tennis"]


def test_the_report_charts_the_rating_and_warns_of_comparing_it(tennis, tmp_path):
    main(["report", str(tennis[0].path), f"--output={tmp_path / 'page.html'}"])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "ELO against steps" in page
    assert "evaluate --against" in page


def test_a_resume_goes_on_with_the_rating_the_pool_and_the_team(tennis, tmp_path):
    run, events, _ = tennis
    shutil.copytree(run.path, tmp_path / "tennis")
    more = "checkpoint_settings.resume=true", "behaviors.*.max_steps=30200"
    before = run.checkpoint().brains["Tennis"]
    resumed, later = train(scene_settings("tennis", tmp_path, *more))
    after = resumed.checkpoint().brains["Tennis"]
    first = next(event for event in only(Played, later) if event.ratings)
    assert first.ratings == pytest.approx(only(Played, events)[-1].ratings, abs=2)
    assert [state.values["self_play"]["learning_team"] for state in (before, after)] == [1, 1]
    pool = [name for name in before.arrays if name.startswith("self_play/7/")]
    assert pool
    assert all(np.array_equal(before.arrays[name], after.arrays[name]) for name in pool)


def test_poca_makes_the_sacrifice_and_ppo_with_the_same_settings_does_not(tmp_path):
    """Two of three are paid 1 and the third pays 0.1, so the best mean is 0.633."""
    rewards = {}
    for kind in ("poca", "ppo"):
        changes = f"behaviors.*.trainer_type={kind}", "behaviors.*.max_steps=12000"
        run, events = train(scene_settings("dungeon", tmp_path / kind, *changes))
        rewards[kind] = reward_of(run.path / "Dungeon.onnx", "dungeon")
        tags = only(Updated, events)[-1].scalars.keys()
        assert (tags >= {"Losses/Baseline Loss", "Policy/Extrinsic Baseline Estimate"}) == (
            kind == "poca"
        )
        score = api.evaluate(run.settings, episodes=300)["Dungeon"].mean
        assert score == pytest.approx(rewards[kind], abs=0.1)
        assert run.checkpoint().brains["Dungeon"].reward == pytest.approx(score, abs=0.2)
    assert rewards["poca"] > 0.6
    assert rewards["ppo"] < 0.3


@pytest.fixture
def contest(monkeypatch, tmp_path):
    """Train on a game of `contests.py`, and return the win rates over the untrained models."""

    def contest(game, **behaviors):
        monkeypatch.setitem(SCENES, "contest", f"tests.support.contests:{game}")
        top = {"behaviors": behaviors, "env_settings": {"seed": 1, "env_path": "contest"}}
        settings = quiz_settings(tmp_path, top=top)
        _, events = train(settings)
        untrained = {}
        for event in only(BrainStarted, events):
            untrained[event.behavior] = tmp_path / f"{event.behavior}.onnx"
            untrained[event.behavior].write_bytes(event.export())
        return [
            api.evaluate_against(settings, {name: path}, episodes=400).rate
            for name, path in untrained.items()
        ]

    return contest


BEHAVIOR = {
    "hyperparameters": {"batch_size": 96, "buffer_size": 383, "learning_rate": 3e-3},
    "network_settings": {"hidden_units": 16, "num_layers": 1},
    "self_play": {"save_steps": 1000, "team_change": 2000, "swap_steps": 500},
}
SURE, CHANCE = 0.8, 0.6  # a side that is always right scores 0.875 against one that guesses


@pytest.mark.parametrize("memory", [{"sequence_length": 3, "memory_size": 16}, None])
def test_poca_in_self_play_learns_from_group_rewards_what_only_memory_holds(
    contest, memory, monkeypatch, request
):
    if memory:  # a long run's path, which no other test takes
        request.getfixturevalue("with_xla")
        monkeypatch.setattr("trainers.algorithms.poca.STEPS_WORTH_COMPILING", 0)
    network = BEHAVIOR["network_settings"] | {"memory": memory}
    behavior = BEHAVIOR | {"trainer_type": "poca", "network_settings": network, "max_steps": 10_000}
    (rate,) = contest("Recall", Recall=behavior)
    assert rate > SURE if memory else rate < CHANCE


def test_ppo_and_sac_learn_in_turns_under_two_names(contest):
    sac = {"batch_size": 64, "learning_rate": 3e-3, "steps_per_update": 8, "init_entcoef": 0.05}
    red = BEHAVIOR | {"max_steps": 5000}
    blue = BEHAVIOR | {"max_steps": 5000, "trainer_type": "sac", "hyperparameters": sac}
    assert min(contest("RedAndBlue", Red=red, Blue=blue)) > SURE


def test_poca_learns_on_when_groups_grow_and_shrink(tmp_path):
    settings = quiz_settings(tmp_path, trainer_type="poca").for_behavior("A")
    rng = np.random.default_rng(0)
    trainer_state = build_trainer(TrainerContext("A", ANSWER, settings, rng))
    policy = SnapshotPolicy(trainer_state.snapshot, ANSWER, rng)

    def with_groupmates(count):
        shape = (41, count)
        seen, nothing = np.ones((*shape, 1), np.float32), np.zeros((*shape, 0), np.float32)
        chosen, present = np.zeros((*shape, 1), np.int32), rng.random(shape) < 0.5
        mates = GroupmateSteps([seen], nothing, chosen, present, np.ones(40, np.float32))
        return played(policy, ANSWER, 40, rng)._replace(groupmates=mates)

    for counts in ([1, 1], [1, 4], [2, 2]):
        report = trainer_state.update([with_groupmates(count) for count in counts], 100)
        assert report.scalars["Losses/Baseline Loss"] > 0
