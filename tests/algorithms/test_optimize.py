import numpy as np
import pytest
import tensorflow as tf

from trainers.algorithms.optimize import (
    STACK_BYTES,
    StepResult,
    minibatch_loop,
    run_stacks,
    shuffled_minibatches,
    stack_capacity,
)
from trainers.specs import ActionSpec, BehaviorSpec, ObservationSpec


@pytest.mark.parametrize(("halt_at", "last"), [(99, 7), (5, 5), (3, 3)])
def test_the_loop_compiles_once_skips_padding_and_halts_early(halt_at, last):
    def step(minibatch):
        return StepResult(minibatch, {"double": 2 * minibatch[0]}, minibatch[0] == halt_at)

    @tf.function(jit_compile=True, autograph=False)
    def loop(stack, count):
        return minibatch_loop(step, stack, count, 1, {"double": tf.zeros(())})

    means, extras = run_stacks(loop, np.float32, np.arange(1, 8)[:, None], capacity=3)
    assert means == [(1 + last) / 2]
    assert float(extras["double"]) == 2 * last
    assert loop.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(("inputs", "capacity"), [(1, 32), (STACK_BYTES // 160, 4), (10**7, 1)])
def test_a_stack_holds_as_many_minibatches_as_fit(inputs, capacity):
    spec = BehaviorSpec((ObservationSpec((inputs,)),), ActionSpec(1))
    assert stack_capacity(spec, minibatch_size=10, limit=32) == capacity


def test_each_epoch_is_shuffled_afresh_and_leaves_out_the_remainder():
    rng = np.random.default_rng(0)
    epochs = [rng.permutation(7)[:6].reshape(2, 3) for _ in range(2)]
    order = shuffled_minibatches(7, 3, 2, np.random.default_rng(0))
    np.testing.assert_array_equal(order, np.vstack(epochs))


def test_too_few_numbers_are_repeated_to_fill_a_minibatch():
    [only] = shuffled_minibatches(2, 4, 1, np.random.default_rng(0))
    assert sorted(only) == [0, 0, 1, 1]
