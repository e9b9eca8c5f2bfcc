"""The player's side of the protocol in plain protobuf, for tests."""

import io
import shlex
import socket
import struct
import subprocess
import sys
from pathlib import Path

import grpc
from google.protobuf import proto

from trainers.envs.unity import messages

ROOT = Path(__file__).resolve().parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_launcher(path, module, *options):
    """Write an executable that runs one of the repository's modules, and return its path."""
    command = [sys.executable, "-m", module, *map(str, options)]
    if sys.platform == "win32":
        path = Path(f"{path}.cmd")
        path.write_text(f"@set PYTHONPATH={ROOT}\n@{subprocess.list2cmdline(command)} %*\n")
    else:
        path = Path(path)
        root = shlex.quote(str(ROOT))
        path.write_text(f'#!/bin/sh\nPYTHONPATH={root} exec {shlex.join(command)} "$@"\n')
        path.chmod(0o755)
    return path


def brain(name, continuous=0, branches=()):
    spec = {
        "num_continuous_actions": continuous,
        "num_discrete_actions": len(branches),
        "discrete_branch_sizes": branches,
    }
    return messages.BrainParametersProto(brain_name=name, action_spec=spec)


def floats(values, shape=None, **fields):
    shape = [len(values)] if shape is None else shape
    return messages.ObservationProto(shape=shape, float_data={"data": values}, **fields)


def entry(agent, *observations, **fields):
    return messages.AgentInfoProto(id=agent, observations=observations, **fields)


def png_file(pixels):
    from PIL import Image  # only here, so that players start quickly

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def record(channel, payload):
    return channel.bytes_le + struct.pack("<i", len(payload)) + payload


def text(value):
    return struct.pack("<i", len(value)) + value.encode("ascii")


def demo_file(brain, entries, **meta):
    """Lay out a recording as Unity's recorder does when it closes."""
    meta = {"api_version": 1, "number_steps": len(entries), "number_episodes": 1} | meta
    header = messages.DemonstrationMetaProto(**meta)
    file = io.BytesIO()
    proto.serialize_length_prefixed(header, file)
    file.seek(33)
    proto.serialize_length_prefixed(brain, file)
    for each in entries:
        proto.serialize_length_prefixed(messages.AgentInfoActionPairProto(agent_info=each), file)
    return file.getvalue() + header.SerializeToString()


def hello(package="3.0.0", api="1.5.0"):
    first = {"name": "AcademySingleton", "communication_version": api, "package_version": package}
    return request(unity_output={"rl_initialization_output": first})


def step(entries, brains=(), side_channel=b""):
    output = {"rl_output": messages.UnityRLOutputProto(side_channel=side_channel)}
    for name, listed in entries.items():
        output["rl_output"].agentInfos[name].value.extend(listed)
    if brains:
        output["rl_initialization_output"] = {"brain_parameters": brains}
    return request(unity_output=output)


def request(status=messages.OK, **fields):
    return messages.UnityMessageProto(header={"status": status}, **fields).SerializeToString()


class Client:
    """A connection of its own to a trainer."""

    def __init__(self, port, host="localhost"):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(f"{host}:{port}", options)
        self.exchange = self.channel.unary_unary(
            f"/{messages.SERVICE}/{messages.METHOD}",
            response_deserializer=messages.UnityMessageProto.FromString,
        )

    def handshake(self, **versions):
        """Return the trainer's initialization and its opening side-channel records."""
        first = self.exchange(hello(**versions)).unity_input.rl_initialization_input
        return first, self.exchange(request()).unity_input.rl_input.side_channel

    def step(self, entries, brains=(), side_channel=b""):
        """Return the reply's `rl_input`, or None where a player would quit."""
        try:
            reply = self.exchange(step(entries, brains, side_channel))
        except grpc.RpcError:
            return None
        return reply.unity_input.rl_input if reply.header.status == messages.OK else None
