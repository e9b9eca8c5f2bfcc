"""Killing one run again and again. Each launch is also the resume after the kill before it."""

import json
import random
import time

from tests.end_to_end.trainer_process import TrainerProcess
from tests.support.wire import free_port
from trainers.api import load_policy
from trainers.envs.standin.executable import write_player
from trainers.runs.checkpoints import checkpoint_folders, read_checkpoints
from trainers.runs.metrics import read_metrics
from trainers.runs.names import CHECKPOINTS
from trainers.runs.reader import Run

MOMENTS = ("saving", "starting", "training")

# The run never reaches checkpoint_interval, so every checkpoint is the timer's.
CONFIG = """\
default_settings:
  max_steps: 1e9
  checkpoint_interval: 1e9
  keep_checkpoints: 2
  summary_freq: 200
  time_horizon: 16
  hyperparameters: {batch_size: 64, buffer_size: 256, num_epoch: 1}
  network_settings: {hidden_units: 8, num_layers: 1, normalize: true}
checkpoint_settings:
  checkpoint_seconds: 0.2
"""


class KilledRun:
    """A run of `balance` through the stand-in player. A broken promise is an `AssertionError`."""

    def __init__(self, folder, seed):
        self.run = Run(folder / "results" / "ppo")
        self.step = 0  # of the newest checkpoint
        self._folder, self._random = folder, random.Random(seed)
        self._curve = []  # the rewards before that step
        self._startup = None  # seconds until a launch first saves
        (folder / "config.yaml").write_text(CONFIG)
        game = write_player(folder / "game", "balance", "--sleep-ms", "2")
        self._words = ["config.yaml", "--env", game, "--seed", seed, "--base-port", free_port()]

    def kill(self, moment):
        """Launch, and kill at a random point of that moment. Return the files left half written.

        The first moment cannot be "starting", since there would be no run to resume.
        """
        with self._launch() as trainer:
            if moment == "starting":
                kill_at = time.monotonic() + self._random.uniform(0, self._startup)
                trainer.wait_until(lambda: time.monotonic() > kill_at or self._has_saved())
            else:
                self._await_save(trainer)
                trainer.run_for(self._random.uniform(0, 1))
            if moment == "saving":
                self._freeze_in_a_save(trainer)
            seen = max(self.step, self._saved_step())
            trainer.kill()
            assert not trainer.strays(), "A player outlived the trainer."
        self._check(seen, trainer)
        return self._half_written()

    def finish(self):
        """Resume once more, to a clean end."""
        goal = self.step + 500
        with self._launch("--set", f"behaviors.*.max_steps={goal}") as trainer:
            assert trainer.exit_code() == 0, trainer.output
        self._check(goal, trainer)
        assert self.run.status == "finished"
        assert not self._half_written()
        rows = map(json.loads, (self.run.path / "metrics.jsonl").read_text().splitlines())
        steps = [row["step"] for row in rows]
        assert steps == sorted(steps), "The curves double back."

    def _launch(self, *words):
        resume = ["--resume"] * self.run.path.exists()
        return TrainerProcess(self._folder, *self._words, *resume, *words)

    def _await_save(self, trainer):
        started = time.monotonic()
        trainer.wait_until(self._has_saved)
        self._startup = time.monotonic() - started

    def _freeze_in_a_save(self, trainer):
        """A save takes milliseconds, so suspend the trainer and look before killing it."""
        checkpoints = self.run.path / CHECKPOINTS
        while True:
            trainer.wait_until(lambda: any(checkpoints.glob("*.partial")), pause=0.0002)
            time.sleep(self._random.uniform(0, 0.01))
            trainer.process.suspend()
            time.sleep(0.05)
            if self._half_written():
                return
            trainer.process.resume()

    def _saved_step(self):
        return max((saved.step for saved in self.run.brains.values()), default=0)

    def _has_saved(self):
        return self._saved_step() > self.step

    def _half_written(self):
        return [path.relative_to(self.run.path) for path in self.run.path.rglob("*.partial")]

    def _check(self, least, trainer):
        assert "Traceback" not in trainer.output, trainer.output
        launch = self.run.record.latest
        if launch.process.id == trainer.process.pid and launch.brains:
            saved = launch.brains["Balance"]
            assert saved.first_step == self.step, f"Resumed at {saved.first_step}, not {self.step}."
            least = max(least, saved.saved_step)

        stored = read_checkpoints(self.run.path)
        assert len(stored) == len(checkpoint_folders(self.run.path)), "A manifest is damaged."
        steps = [each.load().brains["Balance"].step for each in stored]
        assert steps[0] >= least, f"Step {least} was saved, and now the newest is {steps[0]}."
        self.step = steps[0]
        for model in (*self.run.path.glob("*.onnx"), *self.run.path.glob("Balance/*.onnx")):
            load_policy(model)

        metrics = read_metrics(self.run.path).get("Balance")
        curve = [row for row in metrics.rewards if row.step < self.step] if metrics else []
        assert curve[: len(self._curve)] == self._curve, "The curve has lost its past."
        self._curve = curve
