import errno
import io
import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.support.events import Clock, episode, gate, played, started
from tests.training.test_curriculum import lessons
from trainers.console import ConsoleView, console_logging, wording
from trainers.console.status import BehaviorStatus
from trainers.events import Finished, LessonChanged, Saved
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Uniform
from trainers.settings.run import RunSettings
from trainers.settings.span import Span

SAVED = Saved({"Ball": 0}, {"Ball": Path("Ball.onnx")})
STOPPED = Finished("interrupted", complete=False)
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")
logger = logging.getLogger("trainers.test")


class Screen(io.TextIOWrapper):
    def __init__(self, terminal, encoding):
        super().__init__(io.BytesIO(), encoding, newline="\n")
        self.isatty = lambda: terminal

    @property
    def raw(self):
        return self.buffer.getvalue().decode(self.encoding)

    @property
    def text(self):
        return ESCAPES.sub("", self.raw)

    @property
    def table(self):
        return self.text[self.text.rindex("\nBehavior") + 1 :].splitlines()


@pytest.fixture
def watch(monkeypatch):
    """Open a view, and yield its screen and a function that sends events after some seconds."""
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)

    @contextmanager
    def watch(*, terminal=False, columns=80, encoding="utf-8", **settings):
        screen, clock = Screen(terminal, encoding), Clock()
        commands = {"play_command": "brainyard ball", "resume_command": "brainyard ball --resume"}

        def send(*events, after=0.0):
            clock.now += after
            for event in events:
                view(event)

        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", str(columns))
            patch.setattr(sys, "stdout", screen)
            patch.setattr(sys, "stderr", screen)
            view = ConsoleView(RunSettings(**settings), **commands, clock=clock)
            with console_logging(debug=False), view:
                yield screen, send

    return watch


def test_a_pipe_gets_plain_lines_from_start_to_end(watch):
    curriculum = lessons((0, 2, 4.5, 8), ["None", "Low", "High", "Highest"])
    parameters = {"height": curriculum, "wind": curriculum}
    with watch(env_settings={"seed": 7}, environment_parameters=parameters) as (screen, send):
        send(started(), played(0, seconds={"game": 30.0, "learning": 0.0}))
        send(played(1000, [1.0, 2.0] * 50, gates=[gate()]), after=1)
        send(*(LessonChanged(name, 2, "Ball", "It passed.") for name in ("height", "wind")))
        send(played(2000, seconds={"game": 31.5, "learning": 0.5}, gates=[gate(3)]), after=1)
        send(SAVED, STOPPED)
    assert screen.raw.splitlines() == [
        "Training (run ID ppo, seed 7)",
        "",
        "Ball  trains for 10,000 steps",
        "  observations  vector 8, image 20x30x3",
        "  actions       2 continuous, discrete [3]",
        "[     1s] Ball: step 1,000 (10%), mean reward 1.500, lesson 2/4 (gate: 0.620 of 0.800), "
        "1,000 steps/s, 9s left",
        "",
        "height is now 4.5, in lesson 3/4, named 'High'. It passed.",
        "wind is now 4.5, in lesson 3/4, named 'High'.",
        "[     2s] Ball: step 2,000 (20%), mean reward 1.500, lesson 4/4, 1,000 steps/s",
        "Time: game 75%, learning 25%",
        "",
        "Stopped: interrupted",
        "  Model   Ball.onnx",
        "  Score   unknown: 1.500 is from training. For this model's, use brainyard evaluate.",
        "  Play    brainyard ball",
        "  Resume  brainyard ball --resume",
    ]


@pytest.mark.parametrize("terminal", [False, True])
def test_one_lucky_episode_is_not_shown_as_the_mean_reward(watch, terminal):
    with watch(terminal=terminal) as (screen, send):
        send(started(), played(0))
        send(played(100, [0.99]), after=5)
        assert "0.990" not in screen.text
        assert terminal or "1 episode so far" in screen.text
        send(played(200, [-1.0] * 9), after=1)
        assert ("-0.801" if terminal else "mean reward -0.801 over 10 episodes") in screen.text


@pytest.mark.parametrize("terminal", [False, True])
def test_auto_shows_its_phase_and_a_time_left_only_once_it_anneals(watch, terminal):
    with watch(terminal=terminal) as (screen, send):
        send(started(max_steps="auto"), played(0))
        send(played(4000), after=5)
        assert "Ball  trains until it stops improving" in screen.text
        assert re.search("Ball.*learning", screen.text)
        assert not re.search("%|left", screen.text)
        send(replace(played(8000), spans={"Ball": Span(8000, 10_000)}), after=5)
        assert re.search(r"Ball.*80%.*annealing(.|\n)*2s left", screen.text)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_success_comes_before_the_reward(watch, terminal):
    with watch(terminal=terminal) as (screen, send):
        send(started(success="Ball/Caught"), played(0))
        send(played(100, [episode(3.0)._replace(success=0.25)] * 10), after=5)
    assert re.search(
        r"0\.250 +3\.000" if terminal else "Ball/Caught 0.250, mean reward 3", screen.text
    )


def test_a_behavior_that_resumes_past_max_steps_says_so(watch):
    with watch() as (screen, send):
        send(started(step=80_002, max_steps=80_000))
    assert "Ball  has already reached max_steps (80,000); raise it to train further" in screen.text


@pytest.mark.parametrize(
    ("sampler", "text"),
    [
        (Constant(value=0.1), "0.1"),
        (Uniform(min_value=4, max_value=7), "uniform from 4 to 7"),
        (Gaussian(mean=2, st_dev=0.5), "gaussian with mean 2 and st_dev 0.5"),
        (MultiRangeUniform(intervals=[(0, 1), (3, 4)]), "uniform from 0 to 1 or from 3 to 4"),
    ],
)
def test_a_lessons_value_is_spelled_out(sampler, text):
    assert wording.parameter_value(sampler) == text


@pytest.mark.parametrize("terminal", [False, True])
def test_a_groups_reward_and_a_rating_are_shown(watch, terminal):
    left = episode(-1.0)._replace(group=1)
    stayed = episode(0.0, group_reward=4.0)._replace(group=1, result=1.0)
    with watch(terminal=terminal) as (screen, send):
        send(
            started(), replace(played(500, [left, stayed] * 50), ratings={"Ball": 1234.4}), after=1
        )
        if terminal:
            heading, row = (line.split() for line in screen.table[:2])
            assert heading[-3:] == ["Reward", "Group", "ELO"]
            assert row[-4:-1] == ["-0.500", "4.000", "1234"]  # and then the trend
        else:
            assert "mean reward -0.500, group reward 4.000, ELO 1234" in screen.text


def test_lines_in_a_pipe_slow_down_to_one_a_minute(watch):
    with watch() as (screen, send):
        send(played({}), started(max_steps=10**9))  # a build takes a while to show a behavior
        for second in range(1, 3601):
            send(played(second * 100), after=1)
        lines = re.findall(r"step ([\d,]+) ", screen.raw)
    seconds = [int(step.replace(",", "")) // 100 for step in lines]
    assert seconds[:3] == [5, 10, 15]
    assert seconds[-1] - seconds[-2] == 60


def test_the_rate_leaves_out_the_wait_for_the_first_update():
    status = BehaviorStatus(started(), now=0)
    for now, status.step in (20, 500), (22, 4500):
        status.note_update(now)
        status.sample_step(now)
    assert status.rate == 2000


def test_a_terminal_gets_a_row_per_behavior_and_no_thread_is_left(watch):
    threads = threading.enumerate()
    with watch(terminal=True) as (screen, send):
        send(started(step=2000), started("Frozen", trains=False), played({}))
        rewards = [-9.0] * 5 + [0.5] * 100 + [episode(12.0, "Frozen")]
        steps, seconds = {"Ball": 6000, "Frozen": 30}, {"game": 1.0, "acting": 1.0}
        send(played(steps, rewards, seconds=seconds, gates=[gate()]), after=2)
        assert "Ball  trains from step 2,000 to 10,000\n" in screen.text
        assert "Frozen  plays without learning" in screen.text
        assert screen.raw.rindex("\x1b[?25h") > screen.raw.rindex("\x1b[?25l")
        assert screen.table == [
            "Behavior              Done  Steps  Steps/s  Reward  Lesson  Gate",
            "Ball      ━━━━━━────   60%     6k       2k   0.500  2/4     0.620 of 0.800",
            "Frozen                         30       15   12.00",
            "",
            "2s elapsed, 2s left   game 50%, acting 50%",
        ]
    assert threading.enumerate() == threads


@pytest.mark.parametrize("columns", [20, 32, 45, 60, 80, 140])
def test_the_table_fits_any_width_and_keeps_the_reward(watch, columns):
    name = "跳躍" * 30
    with watch(terminal=True, columns=columns) as (screen, send):
        send(started(name))
        rewards = [episode(0.25, name)] * 50
        send(played({name: 500}, rewards, seconds={"game": 2}, gates=[gate(1, name)]), after=2)
        assert max(map(cell_len, screen.table)) < columns
        assert re.match("跳躍.*0.250", screen.table[1])


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_is_respected(watch, monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    with watch(terminal=True) as (screen, send):
        send(started(), played(5000, [1.0]), SAVED, STOPPED)
        logger.warning("Careful")
    assert bool(re.search(r"\x1b\[(\d+;)*3\d", screen.raw)) == (not no_color)


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_stays_text(watch, terminal):
    name, shown = "[/b]:zap:\x1b[2J\x9b\u202e", r"[/b]:zap:\x1b[2J\x9b\u202e"
    settings = {
        "checkpoint_settings": {"run_id": name},
        "environment_parameters": {name: lessons((1, 2), ["first", name])},
    }
    with watch(terminal=terminal, columns=250, **settings) as (screen, send):
        gates = [gate(1, name, lesson_name=name, measure=name)]
        send(started(name), played({name: 1}, [episode(1.0, name)], gates=gates))
        logger.warning("About %s", name)
        send(LessonChanged(name, 1, name, name), Saved({}, {name: Path(name)}))
        send(Finished(name, complete=True))
    assert not re.search("\x1b\\[2J|[\x9b\u202e⚡]", screen.raw)
    for before in ("run ID ", "Warning: About ", "named '", "'. ", "Finished: "):
        assert before + shown in screen.text


@pytest.mark.parametrize("terminal", [False, True])
def test_an_ascii_stream_gets_ascii(watch, terminal):
    with watch(terminal=terminal, encoding="ascii") as (screen, send):
        send(started("Bäll"), played({"Bäll": 5000}, [episode(1.0, "Bäll")] * 50))
    assert r"B\xe4ll" in screen.text
    assert ("=====-----" in screen.text) == terminal


def test_inference_reports_rewards_and_no_progress(watch):
    with watch(terminal=True, checkpoint_settings={"inference": True}) as (screen, send):
        send(started(trains=False), played(500, [0.0] * 100 + [3.0] * 100), STOPPED)
    assert screen.text.startswith("Playing (run ID ppo)")
    assert screen.table[0].split() == ["Behavior", "Steps", "Steps/s", "Reward"]
    assert screen.table[-1] == "  Ball: mean reward 1.500 over 200 episodes"


@pytest.mark.parametrize("saved", [False, True])
def test_after_an_error_only_what_was_saved_is_offered(watch, saved):
    with pytest.raises(KeyError), watch() as (screen, send):
        send(started(), *[SAVED] * saved)
        raise KeyError
    assert ("Resume  brainyard ball --resume" in screen.text) == saved


def test_time_left_follows_the_slowest_behavior_and_the_time_limit(watch):
    for limit, left in ((None, "1m 30s left"), (25, "15s left")):
        with watch(checkpoint_settings={"max_seconds": limit}) as (screen, send):
            send(started(), started("Slow"))
            send(played({"Ball": 5000, "Slow": 1000}), after=10)
            assert screen.text.count(left) == 2


@pytest.mark.parametrize(
    ("env", "game_seconds", "hint"),
    [
        ({"env_path": "Build", "num_envs": 3}, 24, ["Try --num-envs=6."]),
        ({}, 24, ["Try a build with --num-envs=2."]),
        ({"env_path": "Build"}, 10, []),
        ({"env_path": "Build", "num_envs": 8}, 24, []),
        ({"env_path": "balance"}, 24, []),
    ],
)
def test_more_players_are_suggested_once_if_they_would_help(
    watch, monkeypatch, env, game_seconds, hint
):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    with watch(env_settings=env) as (screen, send):
        send(started(), played(0))
        for _ in range(2):
            send(played(9, seconds={"game": game_seconds, "learning": 30 - game_seconds}), after=30)
    assert re.findall("Try .*", screen.text) == hint


@pytest.mark.parametrize(("suits", "game_seconds", "said"), [(1, 24, 1), (0, 24, 0), (1, 10, 0)])
def test_sac_is_mentioned_once_for_a_slow_game_that_it_suits(watch, suits, game_seconds, said):
    with watch(env_settings={"env_path": "Build"}) as (screen, send):
        send(replace(started(), suits_sac=suits), played(0))
        for _ in range(2):
            send(played(9, seconds={"game": game_seconds, "learning": 30 - game_seconds}), after=30)
    assert screen.text.count("trainer_type: auto") == said


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"episodes": 40}, "40 of 100 episodes"),
        ({"measure": "progress", "value": 0.07, "threshold": 0.1}, "7% of 10%"),
        ({"measure": "Goals", "value": None, "threshold": 1500}, "Goals - of 1,500"),
    ],
)
def test_a_gate_says_what_is_missing(changes, words):
    assert wording.gate_progress(gate(**changes)) == words


def test_figures_are_short():
    counts = map(wording.count, (0, 999, 12_345, 999_999, 5 * 10**9))
    assert list(counts) == ["0", "999", "12.3k", "1M", "5B"]
    figures = map(wording.figure, (0, -0.5, 123.45, 2e-5, 3e9))
    assert list(figures) == ["0.000", "-0.500", "123.5", "2.0e-05", "3.0e+09"]
    durations = map(wording.duration, (59.6, 3725, 200_000))
    assert list(durations) == ["1m 00s", "1h 02m", "2d 07h"]


@pytest.mark.parametrize("debug", [False, True])
def test_logging_goes_to_standard_error_and_is_put_back(capsys, debug):
    ours = logging.getLogger("trainers")
    before = ours.level, ours.propagate, list(ours.handlers)
    with console_logging(debug):
        logger.debug("Detail")
        logger.info("Two\r\nlines")
        logger.error("Bad")
    assert capsys.readouterr() == ("", "Debug: Detail\n" * debug + "Two\nlines\nError: Bad\n")
    assert (ours.level, ours.propagate, ours.handlers) == before


def test_output_resumes_after_a_full_disk(watch):
    def refuse(text):
        raise OSError(errno.ENOSPC, "No space left on device")

    with watch() as (screen, send):
        screen.write = refuse
        send(started())
        del screen.write
        send(STOPPED)
    assert screen.text.endswith("Stopped: interrupted\n")


RUN_PAST_A_CLOSED_OUTPUT = """
import logging, sys
from tests.support.events import played, started
from tests.training.test_curriculum import lessons
from trainers.events import Finished, Saved
from trainers.console import ConsoleView, console_logging
from trainers.console.status import BehaviorStatus
from trainers.settings.parameters import Constant, Gaussian, MultiRangeUniform, Uniform
from trainers.console.status import BehaviorStatus
from trainers.settings.run import RunSettings

with console_logging(False), ConsoleView(RunSettings(), play_command="", resume_command="") as view:
    view(started())
    sys.stdin.read()
    logging.getLogger("trainers").warning("Nobody reads this")
    for event in played(10, [1.0]), Saved({}, {}), Finished("interrupted", False):
        view(event)
sys.exit(42)
"""


@pytest.mark.parametrize("kind", ["pipe", "openpty"])
def test_a_closed_terminal_or_pipe_does_not_end_the_run(kind, pytestconfig):
    if not hasattr(os, kind):
        pytest.skip("this system has no pseudo-terminals")
    ours, theirs = getattr(os, kind)()
    with subprocess.Popen(
        [sys.executable, "-c", RUN_PAST_A_CLOSED_OUTPUT],
        stdin=subprocess.PIPE,
        stdout=theirs,
        stderr=theirs,
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TERM": "xterm", "PYTHONUNBUFFERED": ""},
    ) as process:
        os.close(theirs)
        seen, last = b"", b"actions" if kind == "pipe" else b"Reward"
        while last not in seen and (more := os.read(ours, 4096)):
            seen += more
        os.close(ours)
    assert process.returncode == 42
