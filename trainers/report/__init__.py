"""Runs as experiments: listing, comparing, tracing and plotting them. No run is changed."""
