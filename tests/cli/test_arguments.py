import subprocess
import sys
from pathlib import Path

import pytest

from trainers.cli.arguments import parse
from trainers.cli.usage import COMMANDS

ROOT = Path(__file__).parents[2]


def parsed(*words):
    return parse(words)


def test_an_option_may_be_abbreviated_and_its_last_use_counts():
    arguments = parsed("--run", "a", "--force", "--run-id=b", "--force", "--no-graphics")
    assert (arguments["--run-id"], arguments["--force"]) == ("b", True)
    assert not arguments["--no-graphics-monitor"]


def test_set_and_model_repeat_in_order():
    arguments = parsed("--set", "a=1", "--model=A=x", "game", "--set=a=2", "--model", "B=y")
    assert (arguments["--set"], arguments["--model"]) == (["a=1", "a=2"], ["A=x", "B=y"])


def test_env_args_takes_the_rest_of_the_line_or_its_one_value():
    arguments = parsed("--seed", "-1", "--env-args", "--seed", "5", "--help", "two words")
    assert arguments["--env-args"] == ["--seed", "5", "--help", "two words"]
    assert arguments["--seed"] == -1
    arguments = parsed("--env-args=-level", "--seed", "5")
    assert (arguments["--env-args"], arguments["--seed"]) == (["-level"], 5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--run_id=x", "The nearest is --run-id"),
        ("balance -train", "The nearest is --train"),
        ("balance \N{EM DASH}force", "The nearest is --force"),
        ("export --record x", "no option '--record'"),
        ("export --levels easy,hard", "strengths such as 40,70,100"),
        ("export --episodes 3", "does nothing without --levels"),
        ("train balance --record demos", "no option '--record'. --help lists them."),
        ("balance train", "Put the command 'train' first"),
        ("--num 2", "--num-envs or --num-areas"),
        ("--run-id --force", "--run-id needs a value"),
        ("--run-id=", "--run-id needs a value"),
        ("--seed", "--seed needs a value"),
        ("--force=false", "--force takes no value"),
        ("--num-envs=two", "--num-envs needs a whole number, not 'two'"),
        ("--time-scale=1,5", "--time-scale needs a number"),
        ("My Game --train", "needs quotes"),
        ("walljump --train", "Did you mean wall-jump?"),
        ("evalute", "Did you mean evaluate?"),
        ("--debug check", "Put 'check' before the options"),
        ("a.yaml --config b.yaml", "Two configs"),
        ("balance --env hallway", "Two games"),
        ("balance --model Balance", "BEHAVIOR=FILE"),
        ("balance --checkpoint last", "a step or the word best"),
        ("balance --train --checkpoint best", "is for playing"),
        ("balance --train --annotate", "Name one with --config"),
        ("train balance --inference", "plays and does not train"),
        ("trian", "Did you mean train?"),
        ("evaluate --episodes 0", "at least 1"),
        ("export --seed 0", "--seed does nothing without --levels"),
        ("doctor --seconds nan", "more than 0"),
        ("balance --train --checkpoint 0", "is for playing"),
        ("export a --run-id b", "Two runs"),
        ("init mine.yaml", "--output"),
    ],
)
def test_bad_arguments_are_named(brainyard, project, line, message):
    status, out, err = brainyard(line)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(project.iterdir())


def test_a_failure_has_a_traceback_only_with_debug(brainyard):
    status, _, err = brainyard("missing.yaml")
    assert status == 1
    assert "missing.yaml" in err
    assert "Traceback" not in err
    assert "Traceback" in brainyard("missing.yaml --debug").err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help(brainyard, command):
    assert f"\n  {command} " in brainyard("-h").out
    status, out, _ = brainyard(f"{command} --help")
    assert status == 0
    assert f"brainyard {command} " in out


def test_help_bad_options_and_check_import_nothing_heavy():
    script = """
import contextlib, sys
from trainers.cli.main import main
from trainers.cli.usage import COMMANDS
for words in [["--help"], ["--nope"], ["check", "wall-jump"], *([c, "-h"] for c in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main(words)
sys.exit(" ".join({"tensorflow", "onnxruntime", "grpc", "tensorboard"} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert result.returncode == 0, result.stderr
