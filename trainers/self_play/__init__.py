"""Self-play: training a behavior against snapshots of its own policy, with ELO ratings."""
