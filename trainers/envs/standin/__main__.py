"""Run a stand-in player, or write a launcher for one."""

import argparse
import logging
import sys
from collections.abc import Sequence

from trainers.envs.standin.executable import parse_options, write_player
from trainers.envs.standin.player import play
from trainers.errors import BrainyardError, OutputError

logger = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    """Do what the command line says, and return the exit code."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        options, unknown = parse_options(arguments)
        if options.write:
            path = write_player(
                options.write, options.scene, *_launcher_options(arguments, options.scene)
            )
            sys.stdout.write(f"{path}\n")
        else:
            _log_to(options.log_file)
            logger.info("Arguments: %s", " ".join(arguments))
            if unknown:
                logger.warning("Ignored: %s", " ".join(unknown))
            play(options)
    except BrainyardError as error:
        logger.error("%s", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _launcher_options(arguments: Sequence[str], scene: str) -> list[str]:
    """Return the arguments without the scene and `--write`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--write")
    _, rest = parser.parse_known_args(arguments)
    rest.remove(scene)
    return rest


def _log_to(file: str | None) -> None:
    if file not in (None, "-"):
        try:
            handler = logging.FileHandler(str(file), mode="w", encoding="utf-8")
        except OSError as error:
            raise OutputError(f"Cannot write the log {file}: {error}") from error
        logging.basicConfig(handlers=[handler], format="%(message)s", force=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
