"""Reward signals: extrinsic, curiosity, RND and GAIL."""
