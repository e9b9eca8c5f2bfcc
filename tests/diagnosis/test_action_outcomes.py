import numpy as np

from tests.support.imagining import LINE, trajectory_of
from trainers.diagnosis.action_effect import action_outcomes, with_features


def test_outcomes_end_with_their_trajectory_and_first_states_span_an_episodes_pieces():
    pieces = [
        trajectory_of([1, 2, 4], episode=7, rewards=np.float32([1, 10])),
        trajectory_of([50, 60], episode=3, ending="terminal"),
        trajectory_of([4, 9], episode=7),
    ]
    steps = action_outcomes([*map(with_features, pieces)], LINE.actions)
    assert steps.states[:, 1].tolist() == [1, 2, 50, 4]
    assert steps.first_states[:, 1].tolist() == [1, 1, 50, 1]
    soon, _, late = np.split(steps.outcomes[:, :-1], 3, axis=1)
    input_reward_ending = [1, -2, -1]
    assert soon[:, input_reward_ending].tolist() == [[1, 1, 0], [2, 10, 0], [10, 0, 1], [5, 0, 0]]
    assert late[0, input_reward_ending].tolist() == [3, 11, 0]
