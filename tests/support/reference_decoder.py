"""The slow and obvious way to read entries, one Python number at a time."""

import io

import numpy as np
from PIL import Image

from trainers.envs.unity import messages


def reference_observation(observation, *, channels_first=False, floats_channels_first=False):
    """Decode one `ObservationProto` to floats, with images as height, width, channels."""
    shape = list(observation.shape)
    if len(shape) == 3 and channels_first:
        shape = [shape[1], shape[2], shape[0]]
    if observation.compression_type == messages.NONE:
        values = np.array(list(observation.float_data.data), np.float32)
        if len(shape) == 3 and floats_channels_first:
            return np.moveaxis(values.reshape(shape[2], shape[0], shape[1]), 0, 2)
        return values.reshape(shape)

    signature = b"\x89PNG\r\n\x1a\n"
    files = [signature + file for file in observation.compressed_data.split(signature)[1:]]
    pixels = np.concatenate([np.asarray(Image.open(io.BytesIO(f))) for f in files], axis=2) / 255
    mapping = np.array(observation.compressed_channel_mapping)
    if mapping.size:
        return np.stack([pixels[..., mapping == c].mean(axis=2) for c in range(shape[2])], axis=2)
    return pixels.mean(axis=2, keepdims=True) if shape[2] == 1 else pixels[..., : shape[2]]


def assert_matches(step, entries, **layout):
    """Check a `BehaviorStep` against the `AgentInfoProto`s that it was decoded from."""
    for done, part in ((False, step.decisions), (True, step.endings)):
        expected = [entry for entry in entries if entry.done == done]
        if not expected:
            assert part is None
            continue
        assert list(part.ids) == [entry.id for entry in expected]
        assert part.rewards.dtype == part.group_rewards.dtype == np.float32
        np.testing.assert_array_equal(part.rewards, [entry.reward for entry in expected])
        np.testing.assert_array_equal(part.group_rewards, [e.group_reward for e in expected])
        if done:
            assert part.interrupted.tolist() == [entry.max_step_reached for entry in expected]
        else:
            nothing = [False] * sum(step.spec.actions.branches)
            allowed = [[not item for item in entry.action_mask or nothing] for entry in expected]
            assert part.masks.tolist() == allowed
            groups = [entry.group_id for entry in expected]
            assert part.groups.tolist() == groups if any(groups) else part.groups is None

        assert len(part.observations) == len(expected[0].observations)
        for index, spec in enumerate(step.spec.observations):
            batch = part.observations[index]
            assert (batch.shape, batch.dtype) == ((len(expected), *spec.shape), spec.dtype)
            sent = [entry.observations[index] for entry in expected]
            wanted = np.stack([reference_observation(each, **layout) for each in sent])
            if sent[0].compression_type == messages.NONE:
                np.testing.assert_array_equal(batch, wanted)
            else:
                scale = 255 if spec.dtype == "uint8" else 1
                np.testing.assert_allclose(batch / scale, wanted, atol=1e-6)
