import numpy as np

from trainers.diagnosis.sample import PlaySample
from trainers.rollout.trajectory import EpisodeInfo, Trajectory
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


def piece(episode, ending):
    """Return 15 steps that pay 0.1, but for a last one that costs 1 if the episode ends."""
    rewards = np.float32([0.1] * 14 + [-1 if ending == "terminal" else 0.1])
    seen, blank = [np.arange(16, dtype=np.float32)[:, None]], np.zeros((8, 15))
    trajectory = Trajectory(EpisodeInfo(None, episode, 0), ending, seen, *blank)
    return trajectory._replace(rewards=rewards)


def test_the_first_few_of_many_episodes_to_end_do_not_show_that_all_are_alike():
    sample = PlaySample(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1)))
    for episode in range(2000):
        sample.add(piece(episode, "terminal" if episode < 40 else "horizon"))
    assert sample.has_signal and not sample.is_complete(patience=30_000)

    for episode in range(2000, 4000):
        sample.add(piece(episode, "terminal"))
    assert not sample.has_signal and sample.is_complete(patience=30_000)
