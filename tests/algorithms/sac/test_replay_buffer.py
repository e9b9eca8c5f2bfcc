import numpy as np
import pytest

from tests.support.batches import piece
from trainers.algorithms.sac.replay_buffer import PREFIX, ReplayBuffer
from trainers.envs.base import BehaviorId
from trainers.errors import SettingsError
from trainers.rollout.trajectory import EpisodeInfo, Trajectory
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def spec_with(camera):
    return BehaviorSpec((ObservationSpec((1,)), camera), ActionSpec(1, (2,)))


SPEC = spec_with(ObservationSpec((2, 2, 1), dtype="uint8"))


def counting(episode, steps, ending="terminal"):
    """Everything about step t is made from the number 100 * episode + t."""
    seen = np.arange(steps + 1, dtype=np.float32)[:, None] + 100 * episode
    image = np.broadcast_to((seen % 100).astype(np.uint8)[..., None, None], (steps + 1, 2, 2, 1))
    numbers, odd = seen[:-1], seen[:-1] % 2 == 1
    return Trajectory(
        EpisodeInfo(BehaviorId("A"), episode, 0),
        ending,
        [seen, image],
        masks=np.hstack([odd, ~odd]),
        memory=numbers,
        continuous=-numbers,
        discrete=odd.astype(np.int32),
        log_probs=numbers,
        versions=np.zeros(steps, np.int32),
        rewards=numbers[:, 0],
        group_rewards=np.full(steps, 0.5, np.float32),
    )


def filled(size, *trajectories):
    buffer = ReplayBuffer("A", SPEC, 1, size)
    for trajectory in trajectories:
        buffer.add(trajectory)
    return buffer


def contents(buffer, length=1):
    """The distinct sequences of step numbers that are drawn, each checked for alignment."""
    sample = buffer.sample(2000, length, np.random.default_rng(0))
    seen, loss_mask = sample.observations[0][..., 0], sample.loss_mask
    np.testing.assert_array_equal(sample.memory[:, 0], seen[:, 0])
    np.testing.assert_array_equal(np.diff(seen), loss_mask)
    steps = sample.transitions(loss_mask)
    numbers = steps.observations[0][steps.rows, 0]
    np.testing.assert_array_equal(steps.observations[0][steps.next_rows, 0], numbers + 1)
    np.testing.assert_array_equal(steps.observations[1][steps.rows, 0, 0, 0], numbers % 100)
    np.testing.assert_array_equal(steps.continuous[:, 0], -numbers)
    np.testing.assert_array_equal(steps.rewards, numbers + 0.5)
    np.testing.assert_array_equal(
        [steps.discrete[:, 0], sample.masks[loss_mask, 0]], [numbers % 2] * 2
    )
    return sorted({tuple(row[:-1][kept]) for row, kept in zip(seen, loss_mask, strict=True)})


def steps_in(buffer):
    return [step for (step,) in contents(buffer)]


def test_only_a_terminal_step_is_marked():
    buffer = filled(50, counting(1, 2), counting(2, 2, "interrupted"), counting(3, 2, "horizon"))
    sample = buffer.sample(200, 1, np.random.default_rng(0))
    assert set(sample.observations[0][sample.ended[:, 0], 0, 0]) == {101}
    assert steps_in(buffer) == [100, 101, 200, 201, 300, 301]


def test_each_observation_is_stored_once_and_sequences_run_across_cuts():
    first, second = counting(1, 5), counting(2, 4)
    buffer = filled(
        50,
        piece(first, 0, 2, "horizon"),
        piece(second, 0, 3, "horizon"),
        piece(first, 2, 5, "terminal"),
        piece(second, 3, 4, "terminal"),
    )
    stored = buffer.state_dict()
    assert sorted(stored[f"{PREFIX}sensor_0"][:, 0]) == [*range(100, 106), *range(200, 205)]
    assert stored[f"{PREFIX}sensor_1"].dtype == np.uint8
    assert contents(buffer, 3) == [(100, 101, 102), (102, 103, 104), (200, 201, 202), (203,)]


def test_a_missing_piece_is_not_bridged():
    whole = counting(1, 6)
    buffer = filled(50, piece(whole, 0, 2, "horizon"), piece(whole, 4, 6, "terminal"))
    assert contents(buffer, 4) == [(100, 101), (104, 105)]


def test_the_oldest_steps_are_overwritten():
    assert steps_in(filled(5, counting(1, 4), counting(2, 3))) == [103, 200, 201, 202]
    assert steps_in(filled(3, counting(1, 20))) == [117, 118, 119]


@pytest.mark.parametrize("size", [4, 7, 30])
def test_no_step_is_ever_joined_to_another_episode(size):
    rng, buffer = np.random.default_rng(size), filled(size)
    episodes, played = [counting(episode, 99) for episode in range(3)], [0] * 3
    for episode, steps in rng.integers((0, 1), (3, 6), (40, 2)):
        start, played[episode] = played[episode], played[episode] + steps
        buffer.add(piece(episodes[episode], start, played[episode], "horizon"))
        assert 100 * episode + played[episode] - 1 in steps_in(buffer)
        assert contents(buffer, 4)


@pytest.mark.parametrize(
    ("size", "kept"),
    [(3, [300, 301, 302]), (6, [201, 202, 300, 301, 302]), (20, [201, 202, 300, 301, 302])],
)
def test_a_saved_buffer_loads_into_any_size(size, kept):
    buffer = filled(size)
    buffer.load_state_dict(filled(6, counting(1, 3), counting(2, 3), counting(3, 3)).state_dict())
    assert (steps_in(buffer), buffer.steps) == (kept, 9)
    buffer.add(counting(4, 1))
    assert steps_in(buffer) == [*(kept if size == 20 else kept[2:]), 400]


def test_an_empty_buffer_is_saved_too():
    buffer = filled(5)
    buffer.load_state_dict(filled(5).state_dict())
    buffer.add(counting(1, 2))
    assert steps_in(buffer) == [100, 101]


def test_bytes_are_not_loaded_as_floats(caplog):
    buffer = ReplayBuffer("A", spec_with(ObservationSpec((2, 2, 1))), 1, 5)
    buffer.load_state_dict(filled(5, counting(1, 3)).state_dict())
    assert buffer.steps == 0
    assert "saved replay buffer is not used" in caplog.text


def test_a_size_that_cannot_fit_is_refused():
    spec = spec_with(ObservationSpec((84, 84, 3), dtype="uint8"))
    with pytest.raises(SettingsError, match=r"10,000,000,000 needs 197,\d+\.\d GiB.* 50,660 steps"):
        ReplayBuffer("A", spec, 0, 10**10)
