import numpy as np
import pytest

from trainers.envs.base import Actions
from trainers.envs.unity import messages, replies
from trainers.errors import GameError


@pytest.mark.parametrize("agents", [1, 256])
@pytest.mark.parametrize("continuous", [0, 2, 40])
@pytest.mark.parametrize("branches", [[], [3, 1], [129, 400], [20_000, 2]])
def test_protobuf_reads_back_the_actions(agents, continuous, branches):
    rng = np.random.default_rng(0)
    actions = Actions(
        rng.normal(size=(continuous, agents)).astype(np.float32).T,
        rng.integers(0, branches, (agents, len(branches)), np.int32),
    )
    serialized = replies.step({"É?team=0".encode(): actions, b"B": actions}, b"records")
    reply = messages.UnityMessageProto.FromString(serialized)

    expected = [
        {"continuous_actions": c, "discrete_actions": d, "vector_actions_deprecated": c + d}
        for c, d in zip(actions.continuous.tolist(), actions.discrete.tolist(), strict=True)
    ]
    listed = messages.UnityRLInputProto.ListAgentActionProto(value=expected)
    assert reply.header.status == 200
    assert reply.unity_input.rl_input == messages.UnityRLInputProto(
        agent_actions={"É?team=0": listed, "B": listed},
        side_channel=b"records",
    )


def test_empty_step_still_marks_its_input_present():
    reply = messages.UnityMessageProto.FromString(replies.step({}, b""))
    assert reply.unity_input.HasField("rl_input")


def test_reply_that_a_player_would_reject():
    with pytest.raises(GameError, match="over the 4,194,304 that a player accepts"):
        replies.step({}, bytes(4 * 2**20))
