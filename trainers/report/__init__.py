"""Runs as experiments: listing, comparing, tracing and plotting them. Nothing here writes."""
