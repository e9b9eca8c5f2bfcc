import numpy as np

from tests.support.imagining import trajectory_of


def test_pieces_share_an_observation_and_only_the_last_has_the_ending():
    whole = trajectory_of(np.arange(6), ending="terminal")
    pieces = list(whole.split(2))
    assert [each.observations[0].ravel().tolist() for each in pieces] == [
        [0, 1, 2],
        [2, 3, 4],
        [4, 5],
    ]
    assert [each.ending for each in pieces] == ["horizon", "horizon", "terminal"]
    assert [each.steps for each in pieces] == [2, 2, 1]
