"""Commands in messages are the user's own, whole and ready to paste."""

import shlex
from pathlib import Path

import pytest

from trainers.cli.arguments import parse
from trainers.errors import OutputError, advice


def pasted(text):
    return shlex.split(text.splitlines()[-1])[len(advice.program()) :]


def test_a_suggestion_keeps_the_setup_but_hides_the_games_arguments():
    line = "'My Game' --conf 'a b.yaml' --curriculum c --run-id r --force --set a=1 --env-args -x y"
    with advice.running(parse(shlex.split(line)).command):
        text = advice.suggestion("Go on", "--run-id=s", "--set=b=2", without=["--force"])
    assert text.startswith("\nGo on:\n")
    assert pasted(text) == [
        *("My Game", "--config=a b.yaml", "--curriculum=c", "--set=a=1"),
        *("--run-id=s", "--set=b=2", "--env-args", "<hidden>"),
    ]
    assert advice.suggestion("Go on", "--resume") == ""


def test_the_target_can_be_left_out_but_not_the_commands_name():
    command = parse(["evaluate", "Game", "--json"]).command
    assert command.words(without=[advice.TARGET]) == ["evaluate", "--json"]


def test_an_errors_own_text_holds_no_arguments():
    with advice.running(parse(["--env-args", "--token", "X"]).command):
        error = OutputError("Taken.").suggest("Go on", "--resume")
    assert str(error) == "Taken."
    assert pasted(error.__notes__[0]) == ["--resume", "--env-args", "<saved>"]


def test_an_error_is_printed_with_its_command(brainyard):
    Path("a.yaml").touch()
    status, _, err = brainyard("init 'My Game' --output a.yaml --seed 3")
    assert status == 1
    assert pasted(err) == ["init", "My Game", "--output=a.yaml", "--seed=3", "--force"]


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"--config=C:\é\a.yaml", r"--config=C:\é\a.yaml"),
        ("R&D", '"R&D"'),
        ("--set=a=[1,2]", '"--set=a=[1,2]"'),
        ("-level.name", '"-level.name"'),
        ("My Games\\", '"My Games\\\\"'),
        ("", '""'),
    ],
)
def test_quoting_for_windows(word, quoted):
    assert advice.quote_for_windows(word) == quoted


def test_arguments_that_came_with_set_are_hidden_too():
    words = ["--config=env_args.yaml", "--set", "env_settings.env_args=[x]"]
    assert parse(words).command.words() == [words[0], "--env-args", "<hidden>"]
