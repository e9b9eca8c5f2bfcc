import numpy as np
import pytest
import tensorflow as tf

from tests.support.imagining import HYBRID, LINE, context_for, simulator_for
from trainers.algorithms.ensemble.dataset import RealSteps
from trainers.algorithms.ensemble.optimizers import (
    OPTIMIZERS,
    GradientAscent,
    conjugate_gradient,
    fisher_vector_product,
    lbfgs_minimize,
    mean_kl,
    resample,
    trust_region_step,
)
from trainers.algorithms.ensemble.simulator import lambda_returns
from trainers.algorithms.optimize import flatten, variables_in
from trainers.algorithms.ppo.optimizer import ScheduledValues
from trainers.errors import SettingsError
from trainers.networks.actions import ActionDistribution
from trainers.specs import BehaviorSpec

SIGNS = np.float32([[-1, 1, 1], [1, 1, 1]])


def quiz(states, actions):
    """Pay up to 1 for a push of half the sign, and 1 for the choice that names it."""
    sign = states[..., 0]
    right = tf.where(sign > 0, actions[..., 2], actions[..., 1])
    return states, 1 - tf.square(actions[..., 0] - sign / 2) * 4 + right, tf.ones_like(sign)


def linear(states, actions):
    moved = states + actions
    return moved, -tf.square(moved[..., 0]), tf.zeros_like(moved[..., 0])


def test_lambda_returns_mix_the_critic_in_and_stop_at_an_ending():
    rewards, next_values = tf.constant([[1.0, 1], [2, 2]]), tf.constant([[10.0, 10], [8, 8]])
    returns = lambda_returns(rewards, next_values, tf.constant([[0.5, 0], [0.5, 0.5]]), 0.5)
    np.testing.assert_allclose(returns, [[5, 1], [6, 6]])  # 2 + 8/2 = 6; 1 + (10/2 + 6/2)/2 = 5


def test_resampling_follows_the_weights():
    chosen = resample(np.array([0, 1, 0.5, 0, 0.5, 0]), 8, np.random.default_rng(0))
    np.testing.assert_equal(np.bincount(chosen, minlength=6), [0, 4, 2, 0, 2, 0])


def test_training_mixes_the_models_at_every_step_and_a_vote_keeps_them_apart():
    def counting(states, _):
        number = tf.range(3.0)[:, None] + tf.zeros_like(states[..., 0])
        return states + 100, number, tf.fill(number.shape, 0.5)

    context = context_for(LINE, num_models=3, rollout_length=30, vote_length=2, gamma=0.5)
    simulator = simulator_for(context, counting)
    noise = simulator.sample_noise(np.float32(np.arange(50))[:, None], 6 * 30)
    rollouts = simulator.roll_out(noise)
    assert [set(each) for each in rollouts.rewards.numpy().T] == [{0, 1, 2}] * 6
    np.testing.assert_equal(rollouts.next_states[-1].numpy(), noise.starts + 3000)
    scores = simulator.scores(simulator.sample_noise_per_model(np.zeros((4, 1), np.float32)))
    np.testing.assert_allclose(scores, [0, 1.25, 2.5])  # k, then k if it goes on, discounted


def test_values_are_clipped_to_what_the_rewards_could_add_up_to():
    context = context_for(LINE, num_models=1, rollout_length=1, normalize_rewards=False)
    simulator = simulator_for(context, lambda s, _: (s, 0 * s[..., 0], 0 * s[..., 0]))
    simulator.rescale(np.float32([1, 2]))
    simulator.network.trainable["critic/value/bias"].assign([1e6])
    imagined = simulator.imagine(simulator.sample_noise(np.zeros((1, 1), np.float32), 1))
    np.testing.assert_allclose(imagined.returns, [0.9 * 2 / (1 - 0.9)], rtol=1e-5)


K, START = -0.25, 2.0
# With a = kx and x' = x + a, the return of -x'² is -Σ gamma^(t-1) x² (1 + k)^2t.
SLOPE = sum(0.9 ** (t - 1) * START**2 * 2 * t * (1 + K) ** (2 * t - 1) for t in (1, 2, 3))


def linear_policy(name):
    shape = {"hidden_units": 1, "activation": "relu", "scale_actions": False}
    options = {"num_models": 1, "rollout_length": 3, "lambd": 1, "batch_size": 3}
    context = context_for(LINE, network=shape, policy_optimizer=name, **options)
    simulator = simulator_for(context, linear)
    weights = simulator.network.trainable
    for variable in weights.values():
        variable.assign(np.zeros(variable.shape))
    weights["actor/dense_0/from_sensor_0/kernel"].assign([[1]])
    weights["actor/head/mean/kernel"].assign([[K]])
    optimizer = OPTIMIZERS[name](context, simulator)
    noise = tf.nest.map_structure(tf.constant, optimizer._sample_noise(np.float32([[START]])))
    return optimizer, noise, list(weights).index("actor/head/mean/kernel")


@pytest.mark.parametrize("name", ["bptt", "deterministic_bptt"])
def test_bptt_gives_the_known_gradient_of_a_linear_system(name):
    optimizer, noise, k = linear_policy(name)
    assert np.any(noise.normal) == (name == "bptt")
    gradients, _, _ = optimizer.policy_gradient(noise._replace(normal=0 * noise.normal), 0.0)
    np.testing.assert_allclose(gradients[k], [[SLOPE]], rtol=1e-5)


@pytest.mark.parametrize("cut", [3, 2])
def test_svg_gives_the_known_gradient_along_a_real_trajectory(cut):
    """The real actions have noise, and the real game drifts in a way that the model lacks."""
    optimizer, noise, k = linear_policy("svg")
    states, actions, slope, by_k = [START], [], 0, 0
    for step, (push, drift) in enumerate([(0.3, 0.5), (-0.2, 0.1), (0.1, -0.3)]):
        actions.append(K * states[-1] + push)
        by_k = (1 + K) * by_k + states[-1]  # of the next state
        slope += (step < cut) * 0.9**step * 2 * (states[-1] + actions[-1]) * by_k
        states.append(states[-1] + actions[-1] + drift)
    seen, never = np.float32(states)[:, None, None], np.zeros((3, 1), bool)
    taken, last = np.float32(actions)[:, None, None], np.arange(1, 4)[:, None] == cut
    real = RealSteps(seen[:-1], taken, seen[1:], -(seen[1:, 0] ** 2), never, never, last, never)
    gradients, _, _ = optimizer.policy_gradient(
        noise, 0.0, tf.nest.map_structure(tf.constant, real)
    )
    np.testing.assert_allclose(gradients[k], [[slope]], rtol=1e-5)


def test_lbfgs_follows_the_known_gradient_to_the_known_optimum():
    optimizer, noise, k = linear_policy("lbfgs")

    def loss(slope):
        weights[k] = slope[0]
        value, gradient = optimizer._loss_at(tf.constant(weights), noise)
        return float(value), gradient.numpy()[k : k + 1]

    weights = flatten(optimizer._actor).numpy()  # one number for each variable
    np.testing.assert_allclose(loss([K])[1], [SLOPE], rtol=1e-5)
    np.testing.assert_allclose(lbfgs_minimize(loss, np.float32([K]), 8, 0.5), [-1], atol=1e-3)


def test_lbfgs_solves_an_ill_conditioned_problem_in_few_steps():
    scales = np.array([1.0, 30, 1000])
    found = lbfgs_minimize(
        lambda x: (scales @ x**2, 2 * scales * x), np.ones(3), 20, 10
    )  # plain descent takes thousands
    np.testing.assert_allclose(found, 0, atol=1e-3)


@pytest.mark.parametrize(
    ("use", "rewards", "spread"),
    [
        ("each_rollout", {0, 1, 2}, None),
        ("mean", {1}, 0),
        ("single", {0}, 0),
        ("spread", {1}, 0.82),
    ],
)
def test_the_other_ways_to_use_the_models(use, rewards, spread):
    def counting(states, _):
        number = tf.range(3.0)[:, None] + tf.zeros_like(states[..., 0])
        return 0 * states + number[..., None], number, 0 * number

    sizes = {"num_models": 3, "rollout_length": 4, "vote_length": 1}
    simulator = simulator_for(context_for(LINE, rollout_models=use, **sizes), counting)
    starts = np.zeros((1, 1), np.float32)
    rollouts = simulator.roll_out(simulator.sample_noise(starts, 2400))
    assert set(np.ravel(rollouts.rewards)) == rewards
    assert not np.ptp(rollouts.rewards, axis=0).any()
    if spread is not None:
        assert np.std(rollouts.next_states) == pytest.approx(spread, abs=0.05)
    scores = simulator.scores(simulator.sample_noise_per_model(starts))
    np.testing.assert_allclose(scores, [0, 1, 2])


def test_a_termination_function_ends_rollouts():
    context = context_for(LINE, num_models=1, rollout_length=3)
    context = context._replace(termination_function=lambda _, __, after: after[0][:, 0] > 1.5)
    simulator = simulator_for(context, lambda s, a: (s + 1, *linear(s, a)[1:]))
    rollouts = simulator.roll_out(simulator.sample_noise(np.float32([[0]]), 1))
    np.testing.assert_equal(np.ravel(rollouts.reached), [1, 1, 0])


def test_the_kl_of_a_hybrid_action():
    old = ActionDistribution(tf.zeros([1, 1]), tf.zeros(1), tf.math.log([[0.5, 0.5]]), (2,))
    new = ActionDistribution(tf.ones([1, 1]), tf.math.log([2.0]), tf.math.log([[0.25, 0.75]]), (2,))
    expected = np.log(2) + (1 + 1) / (2 * 4) - 0.5 + 0.5 * np.log(2) + 0.5 * np.log(2 / 3)
    np.testing.assert_allclose(mean_kl(old, new), expected, rtol=1e-5)


def test_conjugate_gradient_solves_a_small_system():
    matrix = tf.constant([[4.0, 1], [1, 3]])
    solution = conjugate_gradient(lambda x: tf.linalg.matvec(matrix, x), tf.constant([1.0, 2]), 5)
    np.testing.assert_allclose(solution, [1 / 11, 7 / 11], rtol=1e-5)


@pytest.fixture
def policy():
    simulator = simulator_for(context_for(HYBRID, network={"hidden_units": 3}), quiz)
    return (lambda: simulator.policy(SIGNS)), list(
        variables_in(simulator.network, "actor").values()
    )


def test_the_fisher_product_agrees_with_the_dense_matrix(policy):
    """Fisher's matrix is J'MJ: J is the outputs' Jacobian, and M their own Fisher's matrix."""
    distribution, variables = policy
    old, dense = distribution(), 0
    for row in range(len(SIGNS)):
        with tf.GradientTape(persistent=True) as tape:
            new = distribution()
            outputs = tf.unstack(tf.concat([new.mean[row], new.log_sigma, new.branches[0][row]], 0))
        jacobian = np.array(
            [np.concatenate([np.ravel(g) for g in tape.gradient(o, variables)]) for o in outputs]
        )
        chances = tf.nn.softmax(old.branches[0][row]).numpy()
        own = np.diag([np.exp(-2 * old.log_sigma[0]), 2, *chances])
        own[2:, 2:] -= np.outer(chances, chances)
        dense += jacobian.T @ own @ jacobian / len(SIGNS)
    vector = np.random.default_rng(0).standard_normal(len(dense), np.float32)
    product = fisher_vector_product(lambda: mean_kl(old, distribution()), variables, vector)
    np.testing.assert_allclose(product, dense @ vector, atol=1e-5)


@pytest.mark.parametrize(("bound", "curvature"), [(0.01, 1), (0.5, 1), (0.01, 0.02)])
def test_a_trust_region_step_gains_within_its_bound(policy, bound, curvature):
    """Where the curvature is underestimated, only the line search keeps the bound."""
    distribution, variables = policy
    old = distribution()

    def objective():
        new = distribution()
        return tf.reduce_mean((new.mean + new.branches[0][:, :1]) * SIGNS[:, :1] - new.log_sigma)

    def kl():
        return mean_kl(old, distribution())

    before = objective()
    trust_region_step(objective, kl, lambda: curvature * kl(), variables, bound)
    assert objective() > before
    assert 0.3 * bound < kl() <= bound


def test_a_trust_region_step_that_finds_no_gain_changes_nothing(policy):
    distribution, variables = policy
    old, before = distribution(), [variable.numpy() for variable in variables]

    def kl():
        return mean_kl(old, distribution())

    trust_region_step(
        lambda: tf.reduce_mean(distribution().mean) - 1e7 * kl(), kl, kl, variables, 0.01
    )
    np.testing.assert_equal([variable.numpy() for variable in variables], before)


@pytest.mark.parametrize("name", ["ppo", "trpo", "vpg", "bptt"])
def test_each_optimizer_learns_hybrid_actions_and_their_value(name):
    sizes = {"batch_size": 128, "buffer_size": 512, "rollout_length": 2, "num_models": 1}
    context = context_for(HYBRID, policy_optimizer=name, target_kl=0.05, **sizes)
    simulator = simulator_for(context, quiz)
    optimizer, network = OPTIMIZERS[name](context, simulator), simulator.network

    def score():
        return simulator.roll_out(simulator.sample_noise(SIGNS, 2000)).rewards[0].numpy().mean()

    untrained = network.state_dict() | optimizer.adam.state_dict()
    optimizer.compile(SIGNS)
    np.testing.assert_equal(network.state_dict() | optimizer.adam.state_dict(), untrained)
    assert score() < 0.5
    for _ in range(30):
        optimizer.update(SIGNS, ScheduledValues(0.03, 0, 0.2))
    assert score() > 1.8
    np.testing.assert_allclose(simulator.values(SIGNS), score(), atol=0.15)


def test_a_critic_only_sensor_is_imagined_for_the_critic_and_hidden_from_the_policy():
    spec = BehaviorSpec(LINE.observations * 2, LINE.actions)
    sizes = {"rollout_length": 2, "num_models": 1}
    context = context_for(spec, network={"critic_only": [1]}, policy_optimizer="bptt", **sizes)
    simulator, states = simulator_for(context, linear), np.float32([[1, -1], [1, 1]])
    noise = tf.nest.map_structure(tf.constant, simulator.sample_noise(states, 16))
    gradients, imagined, _ = GradientAscent(context, simulator).policy_gradient(noise, 0.0)
    assert all(np.any(gradient) for gradient in gradients)
    assert (imagined.states[8:, 1] != imagined.states[:8, 1]).numpy().all()
    assert np.ptp(simulator.policy(states).mean) == 0
    assert np.ptp(simulator.values(states)) > 0


def test_compiling_keeps_what_the_normalizer_learns_meanwhile():
    """The game's thread primes the normalizer while the learner's compiles."""

    def priming(states, actions):
        with tf.init_scope():
            normalizer.set_moments({0: primed})
        return linear(states, actions)

    primed, options = np.array([[9.0], [5], [4]]), {"num_models": 1, "rollout_length": 1}
    context = context_for(LINE, network={"normalize": True}, policy_optimizer="vpg", **options)
    simulator = simulator_for(context, priming)
    normalizer = simulator.network.normalizer
    GradientAscent(context, simulator).compile(np.zeros((1, 1), np.float32))
    np.testing.assert_equal(normalizer.moments[0], primed)


def test_a_reward_function_sees_sensors_and_the_games_actions():
    def reward(seen, actions, following):
        moved = following[0][:, 0] - seen[0][:, 0]
        return (
            100 * moved + actions.continuous[:, 0] + 10 * tf.cast(actions.discrete[:, 0], "float")
        )

    context = context_for(HYBRID, reward_function=reward, num_models=1, rollout_length=1)
    simulator = simulator_for(context, lambda s, a: (s + 1, *quiz(s, a)[1:]))
    noise = simulator.sample_noise(np.float32([[0, 0, 1]]), 1)  # only the second choice is allowed
    rollouts = simulator.roll_out(noise._replace(normal=np.float32([[[50]]])))
    np.testing.assert_allclose(rollouts.rewards, [[100 + 1 + 10]])


@pytest.mark.parametrize(
    ("reward", "hint"),
    [
        (lambda seen, actions, following: np.sin(seen[0][:, 0]), "only TensorFlow operations"),
        (lambda seen: seen[0][:, 0], r"must take \(observations, actions, next_observations\)"),
        (lambda seen, actions, following: seen[0], r"the shape \(7,\) and not \(7, 1\)"),
    ],
)
def test_a_faulty_reward_function_is_refused_at_once(reward, hint):
    with pytest.raises(SettingsError, match=hint):
        simulator_for(context_for(LINE, reward_function=reward), linear)


def test_the_critic_has_its_own_learning_rate():
    sizes = {"batch_size": 16, "buffer_size": 16, "rollout_length": 2, "num_models": 1}
    rates = {"learning_rate": 0.01, "critic_learning_rate": 0.1}
    context = context_for(HYBRID, policy_optimizer="vpg", **sizes, **rates)._replace(use_xla=False)
    simulator = simulator_for(context, quiz)
    before = simulator.network.state_dict()
    GradientAscent(context, simulator).update(SIGNS, ScheduledValues(0.01, 0, 0.2))
    moved = {n: np.abs(a - before[n]).max() for n, a in simulator.network.state_dict().items()}
    first_steps = moved["actor/head/mean/bias"], moved["critic/value/bias"]  # Adam's are its rate
    assert first_steps == pytest.approx((0.01, 0.1), rel=0.01)
