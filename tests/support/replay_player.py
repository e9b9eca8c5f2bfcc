"""A player that sends a recording's entries, as Unity wrote them, over gRPC in a loop."""

import argparse
import itertools
from pathlib import Path

from tests.support.wire import Client, write_launcher
from trainers.demos.reader import read_demo
from trainers.envs.unity.messages import RESET, AgentInfoProto


def write_replay_player(path, demo, *, package=None, agents=1):
    """Write an executable that replays `demo`, and return its path.

    A recording does not say which package made it, so by default the player claims 3.0.0 if an
    image is marked channels-first and 2.0.1 otherwise. Each of the `agents` plays the recording
    from a different starting point.
    """
    options = ["--demo", Path(demo).absolute(), "--agents", agents]
    options += ["--package", package] if package else []
    return write_launcher(path, "tests.support.replay_player", *options)


def messages_of(entries, agents):
    """Yield each message's entries: for each agent a decision, after its ending if it has one."""

    def turns(agent):
        start, ending = agent * len(entries) // agents, []
        for recorded in itertools.islice(itertools.cycle(entries), start, None):
            entry = AgentInfoProto()
            entry.CopyFrom(recorded)
            entry.id = agent
            if entry.done:
                ending = [entry]
            else:
                yield [*ending, entry]
                ending = []

    for turn in zip(*map(turns, range(agents)), strict=True):
        yield list(itertools.chain(*turn))


def with_final_ending(entries):
    """End the last episode with a time limit if the recording stops in the middle of it."""
    if entries[-1].done:
        return entries
    ending = AgentInfoProto()
    ending.CopyFrom(entries[-1])
    ending.done = ending.max_step_reached = True
    ending.reward = 0
    return [*entries, ending]


def replay(demo, port, package, agents):
    """Play until the trainer closes."""
    name, parameters = demo.brain.brain_name, [demo.brain]
    entries = with_final_ending([record.agent_info for record in demo.records])
    channels_first = any(o.dimension_properties == [1, 2, 2] for o in entries[0].observations)
    client = Client(port)
    with client.channel:
        client.handshake(package=package or ("3.0.0" if channels_first else "2.0.1"))
        for message in messages_of(entries, agents):
            reply, parameters = client.step({name: message}, parameters), []
            if reply is None:
                return
            assert reply.command == RESET or len(reply.agent_actions[name].value) == agents


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--demo", type=Path)
    parser.add_argument("--package")
    parser.add_argument("--agents", type=int)
    parser.add_argument("--mlagents-port", type=int)
    options, _ = parser.parse_known_args()
    replay(read_demo(options.demo), options.mlagents_port, options.package, options.agents)


if __name__ == "__main__":
    main()
