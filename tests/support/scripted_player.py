"""A one-agent player that fails in a chosen way, and keeps a journal of what it was told."""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support import wire
from trainers.envs.unity.messages import CLOSING


def write_scripted_player(folder, *failures):
    """Write an executable in `folder`. The nth launch of player 0 has the nth failure."""
    options = ["--folder", folder, "--failures", ",".join(failures)]
    return wire.write_launcher(folder / "game", "tests.support.scripted_player", *options)


def journal(folder, player=0):
    """Return one dictionary for each launch of a player."""
    launches = sorted(folder.glob(f"journal-{player}-*.json"))
    return [json.loads(launch.read_text()) for launch in launches]


def hang():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(120)
    sys.exit("Nobody ended this player.")


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--failures")
    parser.add_argument("--mlagents-port", type=int)
    parser.add_argument("-logFile", "-logfile", dest="log", type=Path)
    options, _ = parser.parse_known_args()
    player = int(options.log.stem.rpartition("-")[2])
    launch = len(journal(options.folder, player))
    failure = dict(enumerate(options.failures.split(","))).get(launch) if player == 0 else None
    notes = {}

    def note(**facts):
        notes.update(facts)
        draft = options.folder / f"draft-{player}"
        draft.write_text(json.dumps(notes))
        draft.replace(options.folder / f"journal-{player}-{launch}.json")

    options.log.write_text(f"Life {launch} begins\n")
    note(pid=os.getpid(), arguments=sys.argv[5:])
    if failure == "exit-at-start":
        options.log.write_text("Loading\n" * 1000 + "No display found\n")
        print("libgame.so: cannot open", file=sys.stderr)  # noqa: T201
        sys.exit(3)
    if failure == "never-connect":
        hang()

    client = wire.Client(options.mlagents_port)
    first, opening = client.handshake(api="2.0.0" if failure == "future-protocol" else "1.5.0")
    note(seed=first.seed, opening=opening.hex())
    if failure == "no-agents":
        hang()

    brains = [wire.brain("Count?team=0", continuous=1)]
    for count in itertools.count():
        if count == 2 and failure == "crash":
            os._exit(9)
        if count == 2 and failure == "quit":
            client.exchange(wire.request(CLOSING))
            return
        if count == 2 and failure == "hang":
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            note(helper=helper.pid)
            hang()
        if client.step({"Count?team=0": [wire.entry(0, wire.floats([count]))]}, brains) is None:
            note(quit_when_asked=True)
            return
        brains = []


if __name__ == "__main__":
    main()
