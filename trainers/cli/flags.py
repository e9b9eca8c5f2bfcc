"""The help text of the options that commands share, and the overrides that they stand for."""

from typing import Literal

from trainers.cli.arguments import Arguments, UsageError
from trainers.settings import options
from trainers.settings.options import Option
from trainers.settings.overrides import Override, auto_overrides, parse_override, section

REPEATED = "[--set=<key=value>]... [--model=<behavior=file>]..."


def describe(*shown: Option | str) -> str:
    """Return the lines that docopt and the user read, for options or the names of shared ones."""
    found = [options.OPTIONS[each] if isinstance(each, str) else each for each in shown]
    return "\n".join(f"  {each.usage:<26}  {each.help}" for each in found)


SETTINGS_OPTIONS = f"""\
Settings (an option beats the file, which beats the default):
{describe(*options.SETTINGS)}"""
TRAINING_OPTIONS = f"Training:\n{describe(*options.TRAINING)}"
GAME_OPTIONS = f"""\
The game:
{describe(*options.GAME)}

Unity's engine:
{describe(*options.ENGINE)}"""
GENERAL_OPTIONS = f"General:\n{describe(options.DEBUG, Option('-h, --help', 'Show this text.'))}"


def typed_overrides(arguments: Arguments, game: str | None) -> list[Override]:
    """Turn the typed options into overrides, with `--set` last so that it wins."""
    overrides = section("env_settings", env_path=game) if game else []
    for name, option in options.OPTIONS.items():
        if option.key and arguments[name] not in (None, False):
            value = arguments.number(name, option.number) if option.number else arguments[name]
            overrides.append(Override(tuple(option.key.split(".")), value))
    if tags := arguments["--columns"]:
        overrides.append(Override(("console_columns",), [tag.strip() for tag in tags.split(",")]))
    if arguments["--auto"]:
        overrides += auto_overrides()
    if arguments["--save-freq"]:
        overrides.append(Override(("behaviors", "*", "even_checkpoints"), False))
    for text in arguments["--model"] or ():
        behavior, _, file = text.partition("=")
        if not (behavior and file):
            raise UsageError(f"--model needs BEHAVIOR=FILE.onnx, not {text!r}.")
        overrides.append(Override(("checkpoint_settings", "models", behavior), file))
    return [*overrides, *map(parse_override, arguments["--set"] or ())]


def chosen_checkpoint(arguments: Arguments) -> int | Literal["best"] | None:
    """Read `--checkpoint`: a step, or "best". None stands for the latest."""
    text: str | None = arguments["--checkpoint"]
    if text is None:
        return None
    if text == "best":
        return "best"
    if not text.isdecimal():
        raise UsageError(f"--checkpoint needs a step or the word best, not {text!r}.")
    return int(text)
