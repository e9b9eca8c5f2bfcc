import pytest

from trainers.settings.secrets import Secrets

A, B = "<secret-1>", "<secret-2>"


@pytest.mark.parametrize(
    ("data", "hidden"),
    [
        ({"env_args": ["-x", "y", "-x"], "seed": 1}, {"env_args": [A, B, A], "seed": 1}),
        ({"env_settings.env_args": [None, ["a=b"]]}, {"env_settings.env_args": [None, [A]]}),
        ({"env_settings.env_args.0": [1, True]}, {"env_settings.env_args.0": [A, B]}),
        ([[["env_settings", "env_args"], ["x"]]], [[["env_settings", "env_args"], [A]]]),
        ({"env_args.yaml": "x", "env_args": None}, {"env_args.yaml": "x", "env_args": None}),
    ],
)
def test_every_argument_is_hidden_and_comes_back(data, hidden):
    secrets = Secrets()
    assert secrets.hide(data) == hidden == secrets.hide(hidden)
    assert repr(secrets.reveal(hidden)) == repr(data)


def test_a_placeholder_within_a_word_still_comes_back():
    assert Secrets(["X"]).reveal([f"pg://{A}@db", B]) == ["pg://X@db", B]


def test_a_message_loses_arguments_and_their_values_but_for_the_shortest():
    secrets = Secrets(["1", "pin=9876"])
    assert secrets.hide_in("Player 1: pin=9876, '9876'") == "Player 1: <hidden>, '<hidden>'"
