"""Stopping rules, the weight penalty and recordings."""

import numpy as np
import pytest

from tests.support.imagining import LINE, context_for, network_for, trajectory_of
from trainers import api
from trainers.algorithms.ensemble.dataset import TransitionDataset
from trainers.algorithms.ensemble.models import DynamicsEnsemble, DynamicsOptimizer
from trainers.algorithms.ensemble.trainer import EnsembleTrainer
from trainers.algorithms.ensemble.validation import RealValidation, make_vote
from trainers.demos.recorder import DemoRecorder
from trainers.envs.base import Actions
from trainers.envs.scenes.balance import Balance
from trainers.envs.scenes.environment import SceneEnvironment


@pytest.mark.parametrize(
    ("rule", "passes"),
    [("vote", [0, 0, 1]), ("mean", [1, 0, 1]), ("single", [0, 1, 0]), ("none", [1, 1, 1])],
)
def test_each_stopping_rule_asks_its_own_models(rule, passes):
    settings = context_for(LINE, stopping_rule=rule).settings.ensemble
    for scores, expected in zip(
        [[-1, -1, -1, 9], [1, -1, -1, 0], [-1, 1, 1, 1]], passes, strict=True
    ):
        script = iter(np.array([[0] * 4, scores], float))
        assert make_vote(settings, script.__next__).passes() == expected


def test_real_episodes_take_back_a_policy_that_plays_worse():
    bias = network_for(context_for(LINE)).trainable["actor/head/mean/bias"]
    trial, episodes = RealValidation([bias], patience=2), iter(range(1, 99))

    def kept_after(weight, reward):
        bias.assign([weight])
        paid = {"rewards": np.float32([reward]), "ending": "terminal"}
        played = [trajectory_of([0, 0], episode=next(episodes), **paid) for _ in range(5)]
        assert not trial.evaluate(played[:4])
        assert trial.evaluate([played[4], trajectory_of([0, 0], episode=0)])
        return bias.numpy().item()

    assert kept_after(1, reward=5) == 1
    earlier = trajectory_of([0, 0], episode=0, rewards=np.float32([99]), ending="terminal")
    assert not trial.evaluate([earlier])  # it began under another policy
    assert [kept_after(2, 4), kept_after(3, 6), kept_after(4, 1), kept_after(5, 1)] == [1, 3, 3, 3]
    assert kept_after(6, 1) == 6  # the best score may have been luck


def test_a_weight_penalty_shrinks_the_models():
    def size(decay):
        sizes = {"num_models": 1, "model_hidden_units": 8, "model_num_layers": 1}
        context = context_for(LINE, model_weight_decay=decay, model_max_steps=50, **sizes)
        settings, rng = context.settings.ensemble, context.rng
        dataset = TransitionDataset(network_for(context), 1000, 0.2, rng)
        dataset.add([trajectory_of(np.arange(9) * k, episode=k) for k in range(9)])
        models = DynamicsEnsemble(dataset.state_size, dataset.action_size, 0, settings, rng)
        optimizer = DynamicsOptimizer(models, settings, rng, use_xla=False)
        optimizer.fit(dataset.steps, stopping=lambda: False)
        return np.linalg.norm(models.weights["ensemble/models/change/dense_0/kernel"])

    assert size(1.0) < 0.9 * size(0.0)


def test_recordings_fill_the_dataset_before_any_play(tmp_path):
    push = Actions(np.full((1, 2), 0.5, np.float32), np.zeros((1, 0), np.int32))
    with DemoRecorder(SceneEnvironment("balance", 0, agents=1), tmp_path) as game:
        for _ in range(150):
            (step,) = game.poll(0)
            game.act(0, {step.behaviors[0].behavior: push})
    context = context_for(Balance.behaviors["Balance"], demo_path=str(tmp_path))
    [dataset] = EnsembleTrainer(context).stores
    steps = dataset.steps
    assert len(steps.rewards) > 120
    np.testing.assert_allclose(steps.actions, 0.5, atol=1e-6)
    np.testing.assert_allclose(steps.rewards, np.where(steps.ended, -1, 0.1), atol=1e-6)
    assert steps.ended.any() and 0 < steps.held_out.mean() < 0.5
    inside = ~steps.last[:-1]
    np.testing.assert_equal(steps.next_states[:-1][inside], steps.states[1:][inside])


def test_a_termination_function_needs_an_ensemble(tmp_path):
    where = {"env_settings.env_path": "balance", "checkpoint_settings.results_dir": tmp_path}
    with pytest.raises(Exception, match="has a termination function, which only ensemble"):
        api.train(api.load_settings(overrides=where), termination_functions={"Balance": print})


@pytest.mark.parametrize("at_the_end", [True, False])
def test_the_real_rule_ends_a_run_on_the_best_policy_that_it_has_judged(at_the_end):
    context = context_for(LINE, stopping_rule="real", num_models=1, steps_per_round=1000)
    trainer = EnsembleTrainer(context)
    bias = trainer.network.trainable["actor/head/mean/bias"]
    episodes = [trajectory_of([0, 1], ending="terminal", episode=n) for n in range(6)]
    bias.assign([1.0])
    trainer.update(episodes[:5], 5)
    bias.assign([2.0])  # a later policy, with one episode too few to judge it by
    trainer.update(episodes[5:], context.settings.max_steps if at_the_end else 6)
    assert bias.numpy() == (1 if at_the_end else 2)
