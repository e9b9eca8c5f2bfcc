import json
from collections import defaultdict
from contextlib import closing

import pytest

from tests.support.wire import free_port
from trainers.envs.base import PlayerStep
from trainers.envs.scenes.catalog import load_scene
from trainers.envs.scenes.scores import random_script
from trainers.envs.standin.executable import write_player
from trainers.envs.unity.environment import UnityPlayers
from trainers.settings.parameters import Constant
from trainers.settings.run import EngineSettings, EnvSettings


def test_the_trace_holds_what_the_trainer_saw(tmp_path):
    port, script = free_port(), random_script(load_scene("wall-jump").behaviors, 0)
    player = write_player(tmp_path / "Player", "wall-jump", "--trace", str(tmp_path / "traces"))
    settings = EnvSettings(env_path=str(player), base_port=port, seed=1)
    counts, episodes, running = [], [], defaultdict(float)
    with closing(UnityPlayers(settings, EngineSettings(), log_dir=tmp_path)) as game:
        game.set_parameters({"small_wall_height": Constant(value=0.25)})
        while len(counts) < 150:
            for step in game.poll(1):
                assert isinstance(step, PlayerStep)
                if len(counts) == 30:  # the episodes under way must not count
                    game.reset()
                    running.clear()
                    counts.append(None)
                    continue
                for behavior, _, _, ends in step.behaviors:
                    for agent, reward in zip(ends.ids, ends.rewards, strict=True) if ends else ():
                        episodes.append((behavior.name, running.pop(agent) + float(reward)))
                asking = {s.behavior: s.decisions for s in step.behaviors if s.decisions}
                for each in asking.values():
                    for agent, reward in zip(each.ids, each.rewards, strict=True):
                        running[agent] += float(reward)
                counts.append({behavior.name: len(each.ids) for behavior, each in asking.items()})
                game.act(0, {b: script(b.name, each) for b, each in asking.items()})
        while not game.poll(1):  # the next message shows that the last answer has been traced
            pass

    text = (tmp_path / "traces" / f"{port}.jsonl").read_text()
    version, parameters, *lines = map(json.loads, text.splitlines())
    assert version == {"format_version": 1}
    assert parameters["parameters"] == {"small_wall_height": 0.25}
    assert [line["decisions"] for line in lines] == [count for count in counts if count]
    traced = sorted(tuple(episode) for line in lines for episode in line["episodes"])
    assert len(traced) > 24
    assert traced == [(name, pytest.approx(reward)) for name, reward in sorted(episodes)]
