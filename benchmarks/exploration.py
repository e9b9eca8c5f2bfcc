"""Train the maze with curiosity, with RND and with neither, and score the exported models.

    python benchmarks/exploration.py --seeds 1 2 3
    python benchmarks/exploration.py --signals neither --seeds 4 5 6

Each run has `config/maze.yaml`, with the signal in the place of curiosity.
"""

import argparse
import tempfile

import yaml
from published import EVALUATION_SEEDS, print_table
from runner import ROOT

from trainers import api
from trainers.envs.scenes.environment import SceneEnvironment
from trainers.events import Event, Played
from trainers.settings.run import RunSettings

SIGNALS = ["curiosity", "rnd", "neither"]
EPISODES = 320


def explore(signal: str, seed: int, folder: str) -> tuple[str, str]:
    """Give the step at which the goal was first reached, and the exported model's score."""
    config = yaml.safe_load((ROOT / "config/maze.yaml").read_text(encoding="utf-8"))
    signals = config["behaviors"]["Maze"]["reward_signals"]
    shipped = signals.pop("curiosity")
    signals |= {} if signal == "neither" else {signal: shipped}
    run = {"env_settings": {"seed": seed}, "checkpoint_settings": {"results_dir": folder}}
    settings, found = RunSettings.model_validate(config | run), []

    def note(event: Event, _: api.Control) -> None:
        if isinstance(event, Played) and any(episode.reward for episode in event.episodes):
            found.append(event.steps["Maze"])

    api.train(settings, env=SceneEnvironment("maze", seed), callbacks=[note])
    examiner = SceneEnvironment("maze", seed + EVALUATION_SEEDS)
    score = api.evaluate(settings, episodes=EPISODES, env=examiner)["Maze"]
    return f"{found[0]:,}" if found else "never", f"{score.mean:.2f}"


def main() -> None:
    """Read the command line, and print the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=SIGNALS)
    options, rows = parser.parse_args(), []
    for signal in options.signals:
        with tempfile.TemporaryDirectory() as folder:
            results = [explore(signal, s, f"{folder}/{i}") for i, s in enumerate(options.seeds)]
        rows.append([signal, *(" / ".join(column) for column in zip(*results, strict=True))])
    print_table(["Signal", "First reward, at step", "Exported model's score"], rows)


if __name__ == "__main__":
    main()
