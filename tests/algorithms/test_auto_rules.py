"""The rules of PPO's `auto`, and what they measure, against numbers worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from trainers.algorithms.batch import RolloutBatch
from trainers.algorithms.ppo.exploration import RewardEvents
from trainers.algorithms.ppo.losses import saturation_loss
from trainers.algorithms.ppo.reuse import ReusedSteps
from trainers.algorithms.ppo.rules import Measurements, State, adapt, discount, short_weight
from trainers.networks.actions import MASK_PENALTY, ActionDistribution
from trainers.rollout.trajectory import EpisodeInfo, Trajectory
from trainers.specs import RunPosition

# After 999 events the entropy's target is 0.8 - 3 * 0.11.
LEARNING = Measurements(
    position=RunPosition(),
    self_play=False,
    convolves=False,
    actions=1,
    step=0,
    first_buffer=1000,
    events=999,
    endings=1,
    terminations=1,
    steps=1000,
    paid_share=0.0,
    entropies=np.array([0.47]),
    advantage_std=2.0,
    returns=np.array([10.0, -10.0]),
    kl=None,
    residual_variance=1.0,
    return_variance=100.0,
)


def adapted(state=None, **changes):
    return adapt(state or State(events=100, task=0, ever_paid=1), LEARNING._replace(**changes))


def test_a_run_that_is_on_course_keeps_its_settings():
    state, factors = adapted()
    assert (state.growth, state.exploration, state.advantage_scale) == (1, 0, 2)
    np.testing.assert_allclose(np.hstack(factors), [1, 1, 1, 1, 0.6])


@pytest.mark.parametrize(
    ("events", "step", "growth"),
    [
        (32, 0, 1),
        (8, 500_000, 2 * 1.5),
        (0, 50_000, 3 * 1.125**0.5),
        (0, 10**6, 8),
        (999, 1_200_000, 3),
    ],
)
def test_the_buffer_grows_where_events_are_rare_and_with_age(events, step, growth):
    assert adapted(events=events, step=step)[0].growth == pytest.approx(growth)


@pytest.mark.parametrize(
    "game",
    [{"self_play": True}, {"steps": 10**12}, {"state": State(task=0), "terminations": 0}],
    ids=["self-play", "rare", "only costs"],
)
def test_each_branch_has_a_beta_that_steers_its_entropy_to_the_target(game):
    _, factors = adapted(entropies=np.array([0.47, 0.345, 0.72, 0.0]), **game)
    np.testing.assert_allclose(factors.betas, [1, np.e, np.e**-2, 7], rtol=1e-5)


def test_with_frequent_events_beta_rises_only_once_little_entropy_is_left():
    _, factors = adapted(entropies=np.array([0.47, 0.15, 0.72, 0.025]))
    np.testing.assert_allclose(factors.betas, [1, 1, np.e**-2, np.e])


@pytest.mark.parametrize(
    ("events", "terminations", "least"),
    [(999, 30, 0.15), (999, 15, 0.47 / 2), (9, 30, 0.69 * 0.7)],
)
def test_with_only_costs_the_entropy_may_fall_as_far_as_terminations_are_frequent_events(
    events, terminations, least
):
    entropies = np.array([least, least - 0.125])
    _, factors = adapted(
        State(task=0), events=events, terminations=terminations, entropies=entropies
    )
    np.testing.assert_allclose(factors.betas, [1, np.e])


@pytest.mark.parametrize(
    ("step", "events", "paid_share", "exploration"),
    [
        (9_999, 0, 0, 0),
        (10_000, 0, 0, 1),
        (10_000, 1, 0.001, 0.8),
        (10_000, 5, 0.001, 0),
        (10_000, 0, 0.1, 0),
        (10_000, 1, 0.99, 0),
    ],
)
def test_it_explores_while_random_play_has_found_no_reward(step, events, paid_share, exploration):
    state, _ = adapted(step=step, events=events, paid_share=paid_share)
    assert state.exploration == pytest.approx(exploration)


def test_a_policy_that_was_trained_elsewhere_is_not_made_random_again():
    state, factors = adapted(State(), actions=20, events=0, entropies=np.array([0.25]))
    assert factors.betas == pytest.approx([1])
    assert discount(state, 0, 20) > 0.995


def test_a_critic_that_has_seen_few_events_learns_more_slowly():
    rates = [
        adapted(State(events=events, task=0))[1].critic_learning_rate for events in (0, 50, 500)
    ]
    assert rates == [0.5, 0.75, 1]


def test_a_new_task_is_explored_again_and_gamma_does_not_fall():
    old, _ = adapted(events=4900)
    later = {"events": 0, "step": 11_000, "position": RunPosition(task=1)}
    same, kept = adapted(old, events=0, step=30_000)
    new, raised = adapted(old, **later)
    lost, _ = adapted(new, **later | {"step": 20_000})
    assert (same.exploration, new.exploration, lost.exploration) == (0, 0, 1)
    assert raised.betas / kept.betas == pytest.approx([np.exp(-8 * 0.11 * np.log10(0.3))], rel=0.01)
    assert discount(State(), 0, 1) == pytest.approx(0.98)
    assert discount(lost, 0, 1) == discount(old, 0, 1) == pytest.approx(0.99)
    assert discount(lost, 300_000, 1) == pytest.approx(0.995)


def test_many_actions_get_a_short_horizon_while_rewards_are_dense_and_nothing_terminates():
    endless, _ = adapted(events=900, terminations=0)
    assert [discount(endless, step, 24) for step in (0, 150_000)] == pytest.approx([0.9, 0.95])
    assert discount(endless, 0, 300) == pytest.approx(0.9)
    assert discount(endless, 0, 2) == discount(endless._replace(looks_far=1), 0, 2)
    for sign in {"terminations": 1}, {"terminations": 0, "events": 400}:
        far, _ = adapted(**sign)
        assert discount(far, 0, 24) > 0.98
        assert discount(adapted(far, terminations=0)[0], 0, 24) > discount(far, 0, 24)


@pytest.mark.parametrize(
    ("kl", "scale"), [(0.04, 0.5), (0.04 * 1.1**4, 0.5 / 1.1), (9, 0.35), (-1e-9, 0.6)]
)
def test_the_rate_follows_the_kl_divergence(kl, scale):
    state, factors = adapted(State(rate_scale=0.5, task=0), kl=kl, endings=50)
    assert state.rate_scale == factors.learning_rate == pytest.approx(scale)


@pytest.mark.parametrize(
    ("game", "kl"),
    [
        ({"endings": 50}, 0.04),
        ({"endings": 10}, 0.02),
        ({"endings": 0, "terminations": 0}, 0.005),
        ({"endings": 5, "events": 5, "paid_share": 1}, 0.01),  # paid for staying alive
        ({"events": 5}, 0.02),  # a rare reward
        ({"events": 5, "endings": 15}, 0.03),
    ],
)
def test_long_episodes_that_can_be_lost_lower_the_kl_target(game, kl):
    state, _ = adapted(State(rate_scale=0.5, task=0, ever_terminated=1), kl=kl, **game)
    assert state.rate_scale == pytest.approx(0.5)


@pytest.mark.parametrize(("terminations", "kl"), [(0, 0.04), (1, 0.005)])
def test_a_game_that_has_never_been_lost_keeps_its_kl_target(terminations, kl):
    was_sparse = State(rate_scale=0.5, task=0, looks_far=1)
    assert adapted(was_sparse, kl=kl, terminations=terminations)[0].rate_scale == 0.5


@pytest.mark.parametrize(
    ("game", "unobserved"),
    [
        ({"paid_share": 1, "residual_variance": 90}, 1),
        ({"paid_share": 1, "residual_variance": 65}, 0.5),
        ({"paid_share": 1, "residual_variance": 40}, 0),
        ({"paid_share": 1, "residual_variance": 0, "return_variance": 0}, 0),
        ({"paid_share": 1, "residual_variance": 90, "step": 5000}, 0),
        ({"paid_share": 1, "residual_variance": 90, "steps": 6000}, 0),
        ({"paid_share": 1, "residual_variance": 90, "terminations": 0}, 0),
        ({"paid_share": 0.5, "residual_variance": 90}, 0),
        ({"convolves": True}, 0.5),
        ({"convolves": True, "terminations": 100}, 0),
    ],
)
def test_a_game_is_partly_observed_with_a_camera_or_a_poor_critic_of_survival(game, unobserved):
    assert adapted(**{"step": 6000} | game)[0].unobserved == pytest.approx(unobserved)


def test_the_critic_is_not_judged_by_a_solved_task_or_an_earlier_one():
    poor = State(task=0, task_events=9, looks_far=1, residual_variance=1e6, return_variance=1e6)
    assert adapted(poor, step=6000, paid_share=1)[0].unobserved == 1
    assert adapted(poor, step=6000, paid_share=1, events=0)[0].unobserved == 0
    assert adapted(poor._replace(task=1))[0].residual_variance == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("unobserved", "weight", "kl"), [(0, 0.5, 0.04), (0.5, 0.25, 0.02), (1, 0, 0.005)]
)
def test_partial_observation_lowers_the_short_advantages_weight_and_the_kl_target(
    unobserved, weight, kl
):
    state = State(rate_scale=0.5, task=0, events=100, unobserved=unobserved)
    assert short_weight(state) == weight
    assert adapted(state, kl=kl, endings=50)[0].rate_scale == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("game", "buffers"),
    [
        ({"events": 9}, 8),
        ({"events": 11}, 4),
        ({"events": 0}, 4),
        ({"events": 9, "convolves": True}, 4),
        ({"events": 9, "paid_share": 1}, 4),
        ({"events": 1, "step": 20_000}, 4),  # while it explores
    ],
)
def test_rare_events_are_learned_from_for_twice_as_long(game, buffers):
    assert adapted(steps=10_000, **game)[0].buffers == buffers


def test_a_buffer_is_dropped_after_the_update_in_which_it_expires():
    reused, seen = ReusedSteps(), []
    for episode, count in enumerate([2, 2, 4, 4, 2, 2]):
        origin, steps = EpisodeInfo(None, episode, 0), np.zeros((8, 2))
        trajectory = Trajectory(origin, "horizon", [np.zeros((3, 1))], *steps)
        reused.add(RolloutBatch([trajectory], 1), np.full((2, 1), episode), count)
        batch, rewards = reused.joined(1)
        assert batch.episodes == rewards[::2, 0].tolist()
        seen.append((batch.episodes, reused.expiring))
    assert seen[1:] == [([0, 1], 1), ([1, 2], 0), ([1, 2, 3], 0), ([1, 2, 3, 4], 3), ([4, 5], 1)]


def test_the_critic_keeps_learning_when_the_policys_rate_is_cut():
    _, factors = adapted(State(rate_scale=0.05, events=100, task=0), kl=0.04, endings=50)
    assert factors[:2] == pytest.approx((0.05, 0.25))


@pytest.mark.parametrize(("events", "rate"), [(0, 0.1), (1, 1)])
def test_a_solved_task_gets_small_steps_for_as_long_as_it_has_no_event(events, rate):
    state, _ = adapted(advantage_std=2.0)
    for _ in range(20):
        state, factors = adapted(state, events=events, advantage_std=0.2)
    assert factors.learning_rate == pytest.approx(rate)


def test_the_critic_rests_once_a_survival_task_has_no_failures_left():
    failing, _ = adapted(paid_share=0.99)
    cases = [(failing, 1, 1), (failing, 0, 1), (failing, 0, 0), (None, 0, 1)]
    rates = [adapted(s, events=e, paid_share=p)[1].critic_learning_rate for s, e, p in cases]
    assert rates == [1, 0, 1, 1]


def test_the_policy_follows_a_resting_critic_with_ever_smaller_steps():
    state, rates = adapted(paid_share=0.99)[0], []
    for _ in range(60):
        state, factors = adapted(state, events=0, paid_share=1)
        rates.append(factors.learning_rate)
    assert [rates[0], rates[9], rates[-1]] == pytest.approx([1 / 1.15, 1.15**-10, 0.02])
    assert state.advantage_scale == pytest.approx(2 / 0.02)


def test_the_deviation_has_a_floor_only_in_long_dense_episodes_that_terminate():
    for game in {"terminations": 0}, {"terminations": 500}, {"events": 100}:
        assert adapted(**game)[1].deviation_floor == 0
    assert adapted(step=6_000_000)[1].deviation_floor == pytest.approx(0.3)


def test_events_lengthen_the_horizon_less_with_more_actions():
    state = State(looks_far=1, events=45_000)
    assert [discount(state, 0, actions) for actions in (1, 3)] == pytest.approx([0.998, 0.99])


def test_advantages_that_are_small_beside_the_returns_make_small_steps():
    state, factors = adapted(advantage_std=0.005)  # a tenth of 0.5% of the returns
    assert state.advantage_scale == pytest.approx(0.05)
    assert [factors.learning_rate, *factors.betas] == pytest.approx([0.1, 0.1])
    assert factors.critic_learning_rate == 1


def test_annealing_lowers_the_rate_and_the_randomness_and_an_extended_run_gets_them_back():
    half, factors = adapted(position=RunPosition(0.5), entropies=np.array([0.235]))
    np.testing.assert_allclose(np.hstack(factors), [0.5, 1, 0.5, 0.5**0.5, 0.6])
    end, factors = adapted(half, position=RunPosition(0), events=0)
    np.testing.assert_allclose(np.hstack(factors), [0.02, 1, 0, 0.5**0.5, 0.6 * 0.5**0.5])
    np.testing.assert_allclose(np.hstack(adapted(end, events=0)[1]), [1, 1, 1, 2**0.07, 0])


def piece(episode, ending, *rewards):
    origin = SimpleNamespace(episode=episode)
    return SimpleNamespace(origin=origin, ending=ending, total_rewards=np.float32(rewards))


@pytest.mark.parametrize(
    ("pieces", "events", "largest"),
    [
        ([piece(0, "interrupted", -1, -1, -0.4), piece(1, "interrupted", -1, -1, -1)], 0, 0),
        ([piece(0, "terminal", -1, -1, -1), piece(1, "terminal", -1, -1, -0.4)], 0, 0),
        ([piece(0, "interrupted", -1, -1, -1), piece(1, "terminal", -1, -1, 5)], 1, 5),
        ([piece(0, "terminal", 1, 1, 1, 1), piece(1, "terminal", 1, 1)], 1, 1),
        ([piece(0, "terminal", 0, 0, 0, 1), piece(1, "terminal", 0, 1)], 1, 1),
        ([piece(0, "interrupted", 1, 1, 1), piece(1, "interrupted", 2, 2, 2)], 1, 2),
        ([piece(0, "horizon", 0, 0), piece(1, "horizon", 0), piece(0, "horizon", 2, 0)], 2, 2),
    ],
    ids=[
        "time limits",
        "time limits as endings",
        "a goal",
        "an early fall",
        "a sooner win",
        "another income",
        "across a cut",
    ],
)
def test_a_reward_event_is_a_reward_that_could_have_been_otherwise(pieces, events, largest):
    counter = RewardEvents()
    assert (counter.count(pieces), counter.largest) == (events, largest)


def test_only_means_outside_the_actions_range_count_as_saturated():
    means = np.float32([[2.9, -3], [-6, 9], [90, 90]])  # the range is ±3, and the last is padding
    assert saturation_loss(means, np.float32([1, 1, 0])).numpy() == pytest.approx((1 + 4) / 2)


def test_the_mean_log_probability_leaves_out_masked_choices_and_padding():
    logits = np.float32([[np.log(3), 0, -MASK_PENALTY, 0, 0]])
    found = ActionDistribution(None, None, logits, (3, 2)).mean_log_probs()
    np.testing.assert_allclose(found, [[np.log([0.75, 0.25]).mean(), np.log(0.5)]], rtol=1e-6)
