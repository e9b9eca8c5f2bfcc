"""What `init` and `evaluate` write."""

import json
import math
from pathlib import Path

from trainers.api import Score
from trainers.cli.init import starting_config
from trainers.cli.playing import as_json, as_text, match_text
from trainers.evaluation.matches import win_rate
from trainers.rollout.results import NewBehavior
from trainers.settings.load import load_config
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def test_a_starting_config_fits_each_behavior_whatever_its_name(caplog):
    walker = BehaviorSpec((ObservationSpec((158,)),), ActionSpec(continuous=20))
    board = BehaviorSpec((ObservationSpec((8, 8, 3)),), ActionSpec(branches=(4,)))
    odd = 'Sé: "x" #1\nyes'
    behaviors = NewBehavior(odd, walker, 1, (0,)), NewBehavior("123", board, 1, (0,))
    text = starting_config(behaviors).replace("# network_s", "network_s")
    Path("a.yaml").write_text(text, encoding="utf-8")
    settings = load_config(Path("a.yaml"))
    assert not caplog.text
    assert settings.behaviors[odd].auto
    assert settings.for_behavior(odd).max_steps == settings.for_behavior("Late").max_steps == "auto"
    assert settings.for_behavior("123").network_settings.memory
    assert settings.for_behavior("Late").trainer_type == "ppo"


def test_init_writes_a_config_and_keeps_an_existing_one(brainyard, monkeypatch):
    monkeypatch.setattr("trainers.api.playing.INSPECTION_SECONDS", 0)
    status, _, err = brainyard("init gridworld")
    path = Path("config/gridworld.yaml")
    assert (status, f"train --config={path}" in err) == (0, True)
    assert "image" in path.read_text()
    assert len(load_config(path).behaviors) == 1
    path.write_text("mine")
    assert (brainyard("init gridworld").status, path.read_text()) == (1, "mine")
    assert brainyard("init gridworld --force").status == 0
    assert "behaviors:" in path.read_text()


def test_scores_are_strict_json_or_a_table():
    scores = {"A": Score(4, 1.5, 1.0, 0.5, 2.5), "B\x1b": Score(1, 2.0, 0.0, -math.inf, math.nan)}
    figures = json.loads(as_json(scores))
    assert figures["A"] == {
        "episodes": 4,
        "mean": 1.5,
        "std": 1.0,
        "low": 0.5,
        "high": 2.5,
        "statistics": {},
    }
    assert (figures["B\x1b"]["low"], figures["B\x1b"]["high"]) == (None, None)
    assert as_text(scores).splitlines()[1] == "A                4  1.500  1.000  0.500 to 2.500"
    assert "\x1b" not in as_text(scores)


def test_the_games_statistics_follow_the_scores():
    scores = dict.fromkeys("AB", Score(4, 1.5, 1.0, 0.5, 2.5, {"Chaser/Caught": 0.69}))
    assert as_text(scores).endswith("\n\nStatistic      Value\nChaser/Caught  0.690\n")
    assert json.loads(as_json(scores))["B"]["statistics"] == {"Chaser/Caught": 0.69}


def test_a_match_stopped_before_its_end_has_no_rate():
    assert match_text(win_rate([])) == "No match was finished.\n"
    assert "with a draw as half: 75.0%" in match_text(win_rate([1, 0.5]))
