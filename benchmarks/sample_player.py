"""A game made to fit any config, served by the stand-in player as if from the Editor."""

import contextlib
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import free_ports
from trainers.demos.recorder import DemoRecorder
from trainers.envs.base import Actions, Decisions
from trainers.envs.launch import open_environment
from trainers.envs.scenes.catalog import SCENES
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script
from trainers.envs.standin.executable import parse_options
from trainers.envs.standin.player import play
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.run import RunSettings
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, ObservationSpec

ACTIONS = ActionSpec(2, (3, 2))
CAMERA_WORDS = ("Grid", "Visual")  # in Unity's behaviors that look through the default encoder
CAMERA = 36, 36, 3  # the smallest that every visual encoder takes
RECORDED_STEPS = 30


def spec_for(name: str, settings: BehaviorSettings) -> BehaviorSpec:
    """Return a vector and hybrid actions, and a camera if the encoder or the name suggests one."""
    networks = [settings.network_settings, *(s.network_settings for s in settings.signals.values())]
    encoders = {network.vis_encode_type for network in networks}
    sensors = [ObservationSpec((6,), "VectorSensor_size6")]
    if encoders != {"simple"} or any(word in name for word in CAMERA_WORDS):
        sensors.insert(0, ObservationSpec(CAMERA, "Camera", "uint8"))
    return BehaviorSpec(tuple(sensors), ACTIONS)


class Noise(Scene):
    """Random observations, masks and endings. An episode pays 1 or -1 for its last choice."""

    time_limit = 12
    slots: Sequence[str]  # the behavior of each agent in one arena

    @classmethod
    def fit(cls, behaviors: Mapping[str, BehaviorSettings]) -> None:
        """Place two agents of each behavior on each of its teams, in two arenas.

        One behavior with self-play is on both teams, and several take a side each. With POCA,
        teams are groups.
        """
        opponents = [name for name, settings in behaviors.items() if settings.self_play]
        sides = [
            (name, opponents.index(name) % 2 if name in opponents else 0) for name in behaviors
        ]
        if len(opponents) == 1:
            sides.append((opponents[0], 1))
        cls.slots, cls.teams = zip(*sides * 2, strict=True)
        cls.behaviors = {name: spec_for(name, settings) for name, settings in behaviors.items()}
        cls.grouped = any(settings.trainer_type == "poca" for settings in behaviors.values())
        cls.default_agents = 2 * len(cls.slots)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Do nothing, since there is no state."""

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """End some arenas' episodes. An agent in a group may also leave before the others."""
        count, slots = len(self.agents), len(self.slots)
        ended = (self.random.random(count // slots) < 0.15).repeat(slots)
        ended |= self.grouped & (self.random.random(count) < 0.05)
        rewards = np.zeros(count)
        for name, chosen in actions.items():
            rewards[self.agents_of(name)] = 2 * chosen.discrete[:, 1] - 1
        return Outcome(rewards * ended, ended, group_rewards=0.5 * ended * self.grouped)

    def observe(self, behavior: str) -> Sequence[Array]:
        """Draw every sensor's values."""
        return [
            self.random.integers(256, size=(len(self.agents), *sensor.shape), dtype=np.uint8)
            if sensor.kind == "image"
            else self.random.standard_normal((len(self.agents), *sensor.shape), np.float32)
            for sensor in self.behaviors[behavior].observations
        ]

    def agents_of(self, behavior: str) -> Array:
        """List the agents in that behavior's slots."""
        return np.flatnonzero(np.resize(self.slots, len(self.agents)) == behavior)

    def allowed(self, behavior: str) -> BoolArray:
        """Mask the first choice half of the time."""
        masks = super().allowed(behavior)
        masks[:, 0] = self.random.random(len(masks)) < 0.5
        return masks

    @staticmethod
    def script() -> Script:
        """Make the choice that pays, with continuous actions that follow the vector."""

        def answer(behavior: str, decisions: Decisions) -> Actions:
            seen = decisions.observations[-1]
            return Actions(np.tanh(seen[:, :2]), np.ones((len(seen), 2), np.int32))

        return answer


@contextlib.contextmanager
def served(
    settings: RunSettings, behaviors: Mapping[str, BehaviorSettings]
) -> Iterator[RunSettings]:
    """Have a thread press Play once the block listens. Yields the settings, with its port."""
    Noise.fit(behaviors)
    SCENES["noise"] = f"{__name__}:Noise"
    port, over, failures = free_ports(), threading.Event(), []
    options, _ = parse_options(["noise", f"--mlagents-port={port}"])

    def press_play() -> None:
        while not over.wait(0.02):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)):
                    continue
            try:
                play(options)
            except Exception as error:
                failures.append(error)
            return

    player = threading.Thread(target=press_play, daemon=True)
    player.start()
    try:
        yield settings.changed("env_settings", editor_port=port)
    finally:
        over.set()
        player.join(5)
        if failures:
            raise failures[0]


def record(name: str, behavior: BehaviorSettings, folder: Path) -> None:
    """Write a `.demo` of the script, playing that behavior alone."""
    answer, steps = Noise.script(), 0
    with (
        served(RunSettings().changed("env_settings", seed=0), {name: behavior}) as settings,
        contextlib.closing(open_environment(settings, log_dir=None)) as game,
        DemoRecorder(game, folder) as recorder,
    ):
        while steps < RECORDED_STEPS:
            for step in recorder.poll(0.05):
                asked = (part for part in step.behaviors if part.decisions)
                recorder.act(step.player, {p.behavior: answer(name, p.decisions) for p in asked})
                steps += 1
