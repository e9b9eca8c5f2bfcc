"""Registers MinAtar's tasks when Gymnasium imports it, which importing MinAtar does not do."""

from minatar.gym import register_envs

register_envs()
