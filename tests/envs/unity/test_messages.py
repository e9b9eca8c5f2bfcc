import subprocess
import sys

from tests.support.wire import ROOT

SCRIPT = """
from trainers.envs.unity import messages
from mlagents_envs.communicator_objects import agent_info_pb2, command_pb2, observation_pb2
from mlagents_envs.environment import UnityEnvironment

assert UnityEnvironment.API_VERSION == messages.API_VERSION
assert agent_info_pb2.AgentInfoProto is messages.AgentInfoProto
for command in "STEP", "RESET", "QUIT":
    assert getattr(command_pb2, command) == getattr(messages, command)
assert (observation_pb2.PNG, observation_pb2.GOAL_SIGNAL) == (messages.PNG, messages.GOAL_SIGNAL)
assert messages.AgentInfoProto(id=5).SerializeToString() == bytes([10 << 3, 5])
"""


def test_mlagents_envs_imports_in_a_fresh_interpreter():
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, check=True)
