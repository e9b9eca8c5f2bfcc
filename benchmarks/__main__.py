"""Brainyard's benchmarks. `python -m benchmarks NAME --help` gives each one's method and options.

  learning        Reward and learning curves on games and public tasks, with one setting for all
  unity-models    Scores of Unity's own models in the re-creations of PushBlock and Hallway
  scenes          Steps to each built-in scene's good score, with auto and with its tuned config
  time-to-reward  Wall time from launch to a good reward, against mlagents-learn
  speed           Decisions a second, start-up and memory against mlagents-learn, with equal configs
  updates         Where an update spends its time, and its share of the matrix rate
  scaling         Speed and memory with a slow player, more agents, larger buffers and longer runs
  ensemble        Steps and wall time of the model ensemble against PPO
  kills           Kill a trainer at random moments, and resume it after each
  soak            Train for 20 minutes while players and the trainer are killed
  sample-configs  Take each config in a folder to an update, a resume and a model that plays
  stable-baselines  Train Stable-Baselines3 on the stand-in player, through gym_env
  settings        Compare how Brainyard and ML-Agents read the same config files

The exit status is 1 if a run fails or a target is missed.
"""

import argparse
import importlib
import re
import sys
from functools import partial

from trainers.errors import BrainyardError

NAMES = re.findall(r"^  (\S+)", __doc__, re.MULTILINE)


def main() -> None:
    """Run the named module's `run(options)`, with the options of its `add_options(parser)`."""
    new_parser = partial(
        argparse.ArgumentParser, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    chooser = new_parser("python -m benchmarks", description=__doc__)
    chooser.add_argument("name", choices=NAMES, metavar="NAME")
    name = chooser.parse_args(sys.argv[1:2]).name

    benchmark = importlib.import_module(f"benchmarks.{name.replace('-', '_')}")
    parser = new_parser(f"{chooser.prog} {name}", description=benchmark.__doc__)
    benchmark.add_options(parser)
    try:
        sys.exit(0 if benchmark.run(parser.parse_args(sys.argv[2:])) else 1)
    except (BrainyardError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")


if __name__ == "__main__":
    main()
