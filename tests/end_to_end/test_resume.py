"""What a resume brings back, and what it refuses, with a game on the other end of gRPC."""

import dataclasses
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.end_to_end.editor import AGENTS, Signs, playing_stand_ins
from tests.support.saved_runs import contents, settings_for
from trainers.api import load_run
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.runs.metrics import read_metrics

LESSONS = """\
environment_parameters:
  height:
    curriculum:
      - name: low
        value: 1
        completion_criteria: {behavior: Runner, threshold: 0.5, min_lesson_length: 20}
      - name: high
        value: 2
        completion_criteria: {behavior: Jumper, threshold: 0.5, min_lesson_length: 100000}
      - {name: highest, value: 3}
"""


def move_to_step(behavior, step):
    with RunFolder(settings_for(Path("results"), resume=True)) as folder:
        brains = dict(folder.restored.brains)
        brains[behavior] = dataclasses.replace(brains[behavior], step=step)
        folder.save(Checkpoint(brains, folder.restored.curriculum), {})


def test_stop_in_the_editor_saves_and_a_resume_goes_on_from_there(brainyard, project):
    with (project / "config.yaml").open("a") as config:
        config.write(LESSONS)
    game = Signs("Runner", "Jumper", stop_after=21)
    status, out, err = brainyard("config.yaml", "--set=behaviors.*.max_steps=3e9", editor=game)
    assert (status, game.parameters["height"]) == (0, 1), err
    assert "stopped in the Unity Editor" in out
    run = load_run("results/ppo")
    before = run.checkpoint()
    assert [saved.step for saved in before.brains.values()] == [20 * AGENTS] * 2
    assert run.models() == {name: run.path / f"{name}.onnx" for name in ("Runner", "Jumper")}

    move_to_step("Runner", 2**31 - 100)
    game = Signs("Runner", stop_after=21)
    status, _, err = brainyard("--resume", editor=game)
    assert (status, game.parameters["height"]) == (0, 2), err
    after = run.checkpoint()
    assert after.curriculum == before.curriculum  # with the absent behavior's window
    np.testing.assert_equal(*(vars(each.brains["Jumper"]) for each in (after, before)))

    step = after.brains["Runner"].step
    assert step == 2**31 - 100 + 20 * AGENTS
    assert (run.path / "Runner" / f"Runner-{step}.onnx").is_file()
    tag = "Environment/Cumulative Reward"
    board = EventAccumulator(str(run.path / "Runner")).Reload().Scalars(tag)
    for curve in (board, read_metrics(run.path)["Runner"].scalars[tag]):
        assert curve[0].step <= 20 * AGENTS
        assert curve[-1].step == step


def test_train_waits_for_the_next_play_whose_game_may_have_grown(brainyard):
    first, second = (f"tests.training.test_growth:{name}" for name in ("Sign", "Grown"))
    plays = [first, "--quit-after=0"], [first, "--quit-after=11"], [second]
    with playing_stand_ins(*plays) as port:
        options = f"--set=env_settings.editor_port={port}", "--set=behaviors.*.max_steps=640"
        status, _, err = brainyard("train", "--force", *options)
    assert (status, err.count("Press Play in the Unity Editor to go on")) == (0, 2), err
    launches = load_run("results/ppo").record.launches
    steps = [(each.status, each.brains["Quiz"].first_step) for each in launches]
    assert steps == [("stopped", 0), ("finished", 320)]


def test_a_refused_resume_writes_nothing(brainyard, project):
    assert brainyard("config.yaml", editor=Signs("Runner")).status == 0
    before = contents(project / "results")
    wider = "--set=behaviors.*.network_settings.hidden_units=9"
    for words, game, difference in [
        ([wider], Signs("Runner"), "hidden_units was [8] and is now [9]"),
        ([], Signs("Runner", inputs=1), "vector 1"),
    ]:
        status, _, err = brainyard("config.yaml", "--resume", *words, editor=game)
        assert (status, difference in err, "--initialize-from" in err) == (1, True, True), err
        assert contents(project / "results") == before


def test_a_damaged_checkpoint_costs_only_the_steps_since_the_one_before(brainyard):
    game = Signs("Runner", stop_after=21)
    assert brainyard("config.yaml", "--save-freq=200", editor=game).status == 0
    run = load_run("results/ppo")
    earlier, _ = run.steps["Runner"]
    arrays = max(run.path.glob("run_checkpoints/*/0.arrays"))
    arrays.write_bytes(arrays.read_bytes()[:-1])

    status, _, err = brainyard("--resume", editor=Signs("Runner"))
    assert (status, "is damaged" in err, run.status) == (0, True, "finished"), err
    assert run.record.latest.brains["Runner"].first_step == earlier
    assert (arrays.parent.with_suffix(".damaged") / arrays.name).is_file()
