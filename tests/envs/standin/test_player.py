"""The stand-in against a trainer made of nothing but gRPC and the protocol's message classes."""

import subprocess
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.support.bare_trainer import WELCOME, RunningAloneError, entries, floats
from trainers.envs.base import BehaviorId
from trainers.envs.scenes.catalog import SCENES
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.envs.scenes.scene import continuous_actions
from trainers.envs.scenes.scores import random_script
from trainers.envs.standin import player
from trainers.envs.standin.executable import parse_options, write_player
from trainers.envs.unity import messages
from trainers.errors import SettingsError

BALANCE, GRID = "Balance?team=0", "GridWorld?team=0"
SMALL, BIG = "SmallWallJump?team=0", "BigWallJump?team=0"


def decode(observation):
    if observation.compression_type == messages.PNG:
        return np.asarray(Image.open(BytesIO(observation.compressed_data)))
    return np.array(observation.float_data.data, np.float32)


@pytest.mark.parametrize(
    ("version", "api", "capabilities"),
    [("1.0.8", "1.0.0", 1), ("1.7.2-preview", "1.3.0", 4), ("4.0.1", "1.5.0", 7)],
)
def test_the_handshake_names_the_package_and_no_behavior(trainer, version, api, capabilities):
    greeting = trainer.launch("balance", "--package-version", version).unity_output
    hello = greeting.rl_initialization_output
    assert (hello.name, hello.package_version) == ("AcademySingleton", version)
    assert (hello.communication_version, len(hello.capabilities.ListFields())) == (
        api,
        capabilities,
    )
    assert not hello.brain_parameters
    trainer.send(rl_initialization_input=WELCOME)
    assert trainer.receive() == messages.UnityMessageProto(header={"status": 200})


@pytest.mark.parametrize(
    ("welcome", "second"),
    [
        ({"communication_version": "1.5.0"}, {"rl_input": {}}),
        ({**WELCOME, "communication_version": "new"}, {"rl_input": {}}),
        (WELCOME, {}),
        (WELCOME, {"status": 400, "rl_input": {}}),
    ],
)
def test_a_bad_handshake_leaves_the_player_running(trainer, welcome, second):
    trainer.launch("balance")
    trainer.send(rl_initialization_input=welcome)
    trainer.receive()
    trainer.send(**second)
    assert isinstance(trainer.ending(), RunningAloneError)


def test_a_refusal_leaves_the_player_running(trainer):
    trainer.launch("balance")
    trainer.send(status=400)
    assert isinstance(trainer.ending(), RunningAloneError)


def test_with_no_port_or_no_listener_the_player_runs_on(trainer):
    trainer.server.stop(None).wait()
    for arguments in [], ["--mlagents-port", str(trainer.port)]:
        with pytest.raises(RunningAloneError):
            player.play(parse_options(["balance", *arguments])[0])


def test_quit_has_no_effect_during_the_handshake(trainer):
    trainer.launch("balance")
    trainer.send(rl_initialization_input=WELCOME)
    trainer.receive()
    assert len(entries(trainer.step(command=messages.QUIT), BALANCE)) == 12


@pytest.mark.parametrize("name", SCENES)
def test_the_wire_carries_the_same_game_as_the_scene(trainer, name):
    env, output = SceneEnvironment(name, seed=5), trainer.start(name)
    endings_seen, groups = 0, {}
    for number in range(102):
        [step] = env.poll(0)
        actions, lists = {}, {}
        for behavior, spec, decisions, endings in step.behaviors:
            key = f"{behavior.name}?team={behavior.team}"
            rows = [(a, i) for a in (endings, decisions) if a for i in range(len(a.ids))]
            for entry, (agents, i) in zip(entries(output, key), rows, strict=True):
                assert (entry.id, entry.reward) == (agents.ids[i], agents.rewards[i])
                assert entry.done == (agents is endings)
                assert entry.max_step_reached == (entry.done and endings.interrupted[i])
                for sent, values in zip(entry.observations, agents.observations, strict=True):
                    assert np.array_equal(decode(sent), values[i])
                if not entry.done:
                    groups[entry.id] = 0 if decisions.groups is None else decisions.groups[i]
                    forbidden = (~decisions.masks[i]).tolist()
                    assert list(entry.action_mask or [False] * len(forbidden)) == forbidden
                assert entry.group_id == groups[entry.id]
                assert entry.group_reward == agents.group_rewards[i]
                endings_seen += entry.done
            if decisions:
                chosen = random_script({key: spec}, number)(key, decisions)
                actions[behavior] = chosen
                lists[key] = [
                    {"continuous_actions": c.tolist(), "discrete_actions": d.tolist()}
                    for c, d in zip(*chosen, strict=True)
                ]
        env.act(0, actions)
        output = trainer.step(lists)
    assert endings_seen


def test_ids_and_groups_are_unique_across_decision_periods(trainer):
    output = trainer.start("dungeon", "--odd-timing", "--agents", "9")
    groups, to_the_dragon = {}, {"discrete_actions": [2]}
    for _ in range(200):
        for entry in entries(output, "Dungeon?team=0"):
            assert groups.setdefault(entry.id, entry.group_id) == entry.group_id
        output = trainer.step({"Dungeon?team=0": [to_the_dragon] * 9})
    assert set(groups.values()) == {1, 2, 3}
    assert sorted(groups) == list(range(len(groups))) != list(range(9))


def test_groups_need_a_package_that_has_them():
    with pytest.raises(SettingsError, match="dungeon has groups"):
        parse_options(["dungeon", "--package-version", "1.8.1"])


def test_a_behavior_has_a_list_from_the_start_and_parameters_with_its_first_entry(trainer):
    outputs = [trainer.start("wall-jump", "--agents", "1")]
    outputs += [trainer.step(command=messages.RESET) for _ in range(20)]
    announced = {}
    for output in outputs:
        assert set(output.rl_output.agentInfos) == {SMALL, BIG}
        [playing] = [key for key in (SMALL, BIG) if entries(output, key)]
        declared = output.rl_initialization_output.brain_parameters
        assert [parameters.brain_name for parameters in declared] == [playing] * (
            playing not in announced
        )
        announced.update({parameters.brain_name: parameters.action_spec for parameters in declared})
    assert announced == {
        SMALL: messages.ActionSpecProto(num_discrete_actions=2, discrete_branch_sizes=[3, 2]),
        BIG: messages.ActionSpecProto(
            num_continuous_actions=1, num_discrete_actions=1, discrete_branch_sizes=[2]
        ),
    }


def test_a_mask_is_empty_until_it_is_set_and_stale_in_an_ending(trainer):
    output = trainer.start("gridworld", "--agents", "40")
    last = {entry.id: list(entry.action_mask) for entry in entries(output, GRID)}
    assert {len(mask) for mask in last.values()} == {0, 4}
    for _ in range(50):
        for entry in entries(trainer.step(), GRID):
            if entry.done:
                assert list(entry.action_mask) == last[entry.id]
            assert len(entry.action_mask) >= len(last[entry.id])
            last[entry.id] = list(entry.action_mask)
    assert all(last.values())


@pytest.mark.parametrize(
    ("version", "shape", "properties", "name", "axes"),
    [
        ("1.0.8", [40, 40, 3], [], "", (0, 1, 2)),
        ("2.0.1", [40, 40, 3], [2, 2, 1], "CameraSensor", (0, 1, 2)),
        ("3.0.0-exp.1", [3, 40, 40], [1, 2, 2], "CameraSensor", (0, 1, 2)),
        ("4.0.0", [3, 40, 40], [1, 2, 2], "CameraSensor", (0, 1, 2)),
        ("4.0.1", [3, 40, 40], [1, 2, 2], "CameraSensor", (2, 0, 1)),
    ],
)
def test_the_package_picks_the_image_layout(trainer, version, shape, properties, name, axes):
    output = trainer.start("gridworld", "--uncompressed", "--package-version", version)
    [sent] = entries(output, GRID)[0].observations
    [step] = SceneEnvironment("gridworld", seed=5).poll(0)
    image = step.behaviors[0].decisions.observations[0][0]
    assert (sent.shape, sent.dimension_properties, sent.name) == (shape, properties, name)
    np.testing.assert_array_equal(decode(sent), image.transpose(axes).ravel() / 255)


@pytest.mark.parametrize(("version", "turn"), [("1.6.0", -2), ("1.7.0", 2)])
def test_old_packages_use_the_deprecated_action_fields(trainer, version, turn):
    before = trainer.start("balance", "--agents", "1", "--package-version", version)
    [parameters] = before.rl_initialization_output.brain_parameters
    old = version == "1.6.0"
    assert parameters.HasField("action_spec") != old
    assert parameters.vector_action_size_deprecated == [2] * old
    assert parameters.vector_action_space_type_deprecated == old
    action = {"continuous_actions": [1, 1], "vector_actions_deprecated": [-1, -1]}
    after = trainer.step({BALANCE: [action]})
    tilts = [floats(entries(output, BALANCE)[0])[0] for output in (before, after)]
    assert np.degrees(tilts[1] - tilts[0]) == pytest.approx(turn, abs=1e-4)


def test_a_trainer_without_hybrid_actions_gets_the_deprecated_spec_too(trainer):
    output = trainer.start("hallway", welcome={**WELCOME, "capabilities": {}})
    [parameters] = output.rl_initialization_output.brain_parameters
    assert (
        parameters.vector_action_size_deprecated
        == parameters.action_spec.discrete_branch_sizes
        == [3]
    )


@pytest.mark.parametrize(
    ("actions", "played"),
    [
        ({}, 0),
        ({BALANCE: []}, 0),
        ({BALANCE: [{"continuous_actions": [1, 1]}, {"continuous_actions": [9]}]}, 1),
    ],
)
def test_missing_actions_are_zeros_and_a_surplus_is_ignored(trainer, actions, played):
    env = SceneEnvironment("balance", seed=5, agents=1)
    env.poll(0)
    env.act(0, {BehaviorId("Balance"): continuous_actions(np.full((1, 2), played))})
    trainer.start("balance", "--agents", "1")
    [entry] = entries(trainer.step(actions), BALANCE)
    assert floats(entry) == env.poll(0)[0].behaviors[0].decisions.observations[0][0].tolist()


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ({GRID: [{"discrete_actions": [0]}]}, "2 agents of GridWorld wait"),
        ({GRID: [{"discrete_actions": [0, 0]}, {}]}, "takes 1 values in discrete_actions"),
        ({GRID: [{"discrete_actions": [4]}] * 2}, "branches of GridWorld are (4,)"),
        ({"GridWorld": []}, "'GridWorld', which has had no entry"),
    ],
)
def test_a_wrong_reply_is_an_error(trainer, actions, cause):
    trainer.start("gridworld", "--agents", "2")
    trainer.order(actions)
    assert cause in str(trainer.ending())


def test_an_empty_list_for_a_behavior_without_entries_is_an_error(trainer):
    trainer.start("wall-jump", "--agents", "1")
    trainer.order({SMALL: [], BIG: []})
    assert "has had no entry" in str(trainer.ending())


def test_a_reply_without_rl_input_is_an_error(trainer):
    trainer.start("balance")
    trainer.send()
    assert "no rl_input" in str(trainer.ending())


def test_odd_timing_splits_messages_and_keeps_each_action_with_its_agent(trainer):
    output = trainer.start("balance", "--odd-timing", "--agents", "6")
    tilts, deciding_sets, endings = {}, set(), 0
    for _ in range(150):
        asking = []
        for entry in entries(output, BALANCE):
            tilt = np.degrees(floats(entry)[0])
            if entry.id in tilts:
                assert tilt == pytest.approx(min(tilts[entry.id] + entry.id / 5, 25), abs=1e-4)
            if entry.done:
                del tilts[entry.id]
                endings += 1
            else:
                tilts[entry.id] = tilt
                asking.append(entry.id)
        deciding_sets.add(tuple(asking))
        output = trainer.step({BALANCE: [{"continuous_actions": [i / 10, 0]} for i in asking]})
    assert endings
    assert deciding_sets >= {(), (0, 1), (2, 3), (4, 5), (0, 1, 4, 5), (0, 1, 2, 3, 4, 5)}


@pytest.mark.parametrize(("log", "seconds"), [("Player-1.log", 0.4), ("Player-11.log", 0.02)])
def test_one_player_can_be_slower_than_the_rest(trainer, naps, log, seconds):
    slow = "--sleep-ms=20", "--slow-player=1", "--slow-ms=400"
    trainer.start("balance", *slow, "-logfile", f"logs/{log}")
    trainer.step()
    trainer.step()
    assert naps == [seconds] * 2


@pytest.mark.parametrize("how", ["quit", "status", "disconnect"])
def test_the_trainer_can_end_the_player(trainer, how):
    trainer.start("balance")
    if how == "quit":
        trainer.order(command=messages.QUIT)
    elif how == "status":
        trainer.send(status=400)
    else:
        trainer.server.stop(None)
    assert trainer.ending() is None


def test_a_player_that_stops_by_itself_says_so(trainer):
    trainer.start("balance", "--quit-after", "1")
    trainer.order()
    assert trainer.receive() == messages.UnityMessageProto(header={"status": 400})
    trainer.send()
    assert trainer.ending() is None


@pytest.mark.parametrize(
    ("last", "code", "line"),
    [({"rl_input": {"command": messages.QUIT}}, 0, "Quitting"), ({}, 1, "no rl_input")],
)
def test_the_launcher_starts_as_a_build_does(trainer, tmp_path, last, code, line):
    path = write_player(tmp_path / "it's $HOME é" / "My Game", "balance", "--agents", "3")
    (tmp_path / "trainers.py").write_text("raise SystemExit(9)")
    log = tmp_path / "Player-0.log"
    unity = ["-nographics", "-batchmode", "--mlagents-port", str(trainer.port), "-logFile", log]
    process = subprocess.Popen([path, *unity, "-headless", "level 2"], cwd=tmp_path)
    try:
        trainer.receive()
        assert len(entries(trainer.shake_hands(), BALANCE)) == 3
        trainer.send(**last)
        assert process.wait(timeout=60) == code
    finally:
        process.kill()
    assert "seed 5" in log.read_text(encoding="utf-8")
    assert "Ignored: -nographics -batchmode -headless level 2" in log.read_text(encoding="utf-8")
    assert line in log.read_text(encoding="utf-8").splitlines()[-1]
