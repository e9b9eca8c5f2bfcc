"""Self-play: one team learns, against snapshots of earlier policies that have ELO ratings."""
