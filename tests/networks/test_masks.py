import numpy as np
import tensorflow as tf

from trainers.networks.actions import ActionHead
from trainers.networks.attention import AttentionPool
from trainers.networks.layers import LayerBuilder
from trainers.specs import ActionSpec


def head():
    return ActionHead(LayerBuilder(np.random.default_rng(0)), 1, ActionSpec(0, (2,)), 0, False)


def test_the_largest_features_do_not_defeat_a_mask():
    features = np.float32([[3e38], [3e38], [-3e38], [-3e38]])
    (logits,) = head()(features, np.float32([[1, 0], [0, 1]] * 2)).branches
    np.testing.assert_array_equal(tf.nn.softmax(logits), [[1, 0], [0, 1]] * 2)


def test_no_gradient_flows_into_predicted_masks():
    masks = tf.Variable([[1.0, 1.0]])
    with tf.GradientTape() as tape:
        chance = tf.nn.softmax(head()(tf.ones([1, 1]), masks).branches[0])[0, 0]
    assert tape.gradient(chance, masks) is None


def test_padding_entities_are_not_attended_to_however_large_the_scores():
    rng = np.random.default_rng(0)
    layers = LayerBuilder(rng)
    pool = AttentionPool(layers, 8)
    for name, variable in layers.variables.items():
        if name.startswith(("query", "key")):
            variable.assign(variable * 1e5)
    entities = rng.normal(size=(20, 4, 8)).astype(np.float32)
    padding = np.tile(np.float32([0, 0, 1, 1]), (20, 1))
    alone = pool(entities[:, :2], padding[:, :2])
    np.testing.assert_allclose(pool(entities, padding), alone, atol=1e-5)
