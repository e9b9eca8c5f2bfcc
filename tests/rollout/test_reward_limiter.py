import numpy as np
import pytest

from tests.support.imagining import trajectory_of
from trainers.rollout.reward_limiter import RewardLimiter
from trainers.rollout.trajectory import GroupmateSteps


def paying(*rewards, ending="terminal"):
    return trajectory_of(range(len(rewards) + 1), ending=ending, rewards=np.float32(rewards))


def last_rewards(*batches):
    """Return what each trajectory of the last batch ends with, once limited, and the warning."""
    limiter = RewardLimiter()
    for batch in batches:
        limited, warning = limiter(batch)
    return [each.total_rewards[-1] for each in limited], warning


WINS = [paying(0, 1)] * 200


@pytest.mark.parametrize(
    "earlier", [[], [WINS], [[*WINS[:20], paying(-1e6)]] * 60], ids=["first", "once", "recurring"]
)
def test_an_outlier_keeps_its_sign_and_is_named(earlier):
    rewards, warning = last_rewards(*earlier, [paying(-1e6), *WINS[:3], paying(2e4)])
    assert rewards == pytest.approx([-3, 1, 1, 1, 3])
    assert "A reward of -1e+06" in warning


def test_an_outlier_that_is_spread_over_an_episode_is_limited_as_a_whole():
    (limited, *_), _ = RewardLimiter()([paying(*[-200] * 300), *WINS])
    assert limited.rewards.tolist() == pytest.approx([-3 / 100] * 300)


def test_group_and_groupmates_rewards_are_limited_too():
    shared = paying(0)._replace(group_rewards=np.float32([1e6]))
    mates = paying(0)._replace(groupmates=GroupmateSteps([], *[None] * 3, np.float32([-1e7])))
    (shared, mates, *_), warning = RewardLimiter()([shared, mates, *WINS])
    assert (*shared.group_rewards, *mates.groupmates.rewards) == pytest.approx((3, -3))
    assert "-1e+07" in warning


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize("step_cost", [0, 0.001])
@pytest.mark.parametrize("horizon", [4, 1000])
def test_a_rare_goal_is_kept_in_any_unit(unit, step_cost, horizon):
    searching = [paying(*[-step_cost * unit] * horizon, ending="horizon")] * 1500
    assert last_rewards(searching, [paying(5 * unit)]) == ([np.float32(5 * unit)], None)


def test_a_lasting_change_of_scale_is_followed():
    lesson = [paying(1e4)] * 60
    assert last_rewards(WINS * 6, lesson)[0] == pytest.approx([3] * 60)
    assert last_rewards(WINS * 6, lesson, lesson) == ([1e4] * 60, None)


def test_a_resumed_run_knows_the_usual_size():
    first, resumed = RewardLimiter(), RewardLimiter()
    first(WINS)
    resumed.load_state_dict(first.state_dict())
    (limited,), _ = resumed([paying(-1e6)])
    assert limited.rewards == pytest.approx([-3])
