import shlex

import pytest

from trainers.settings.secrets import Secrets


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("--token X --level 3", "--token <secret-1> --level 3"),
        (
            "-apiKey -X -password Y --auth=-X",
            "-apiKey <secret-1> -password <secret-2> --auth=<secret-1>",
        ),
        ("DB_PASSWORD=a=b gravity=-5", "DB_PASSWORD=<secret-1> gravity=-5"),
        ("--db pg://me:X@example.invalid/a", "--db pg://<secret-1>@example.invalid/a"),
        (
            "'--token X' 'Authorization: Bearer Y'",
            "'--token <secret-1>' 'Authorization: <secret-2>'",
        ),
        ("--use ghp_madeupmadeupmadeup", "--use <secret-1>"),
        ("--keyboard us spin=1 --monkey 2 max_tokens=5 --passes 2 --author me --token", None),
    ],
)
def test_secret_looking_values_are_masked_and_come_back(line, masked):
    secrets, words = Secrets(), shlex.split(line)
    hidden = secrets.hide_arguments(words)
    assert hidden == shlex.split(masked or line) == secrets.hide_arguments(hidden)
    assert secrets.reveal(hidden) == words


def test_a_short_secret_is_hidden_only_where_it_stands_alone():
    assert Secrets(["1"]).hide_in("<secret-1> 10 '1'") == "<secret-1> 10 '<secret-1>'"
