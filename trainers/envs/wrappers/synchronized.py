"""A game as other libraries expect: all agents act, then all observe, in Gymnasium's spaces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Environment,
    PlayerStep,
    idle_actions,
)
from trainers.envs.spaces import MASK_KEY
from trainers.errors import GameError
from trainers.specs import Array, BehaviorSpec, BoolArray

_POLL_SECONDS = 0.1
_ADVICE = "Give every agent a Decision Requester with the same period and offset."


@dataclass
class AgentSlot:
    """One agent's place, and the outcome of its last action."""

    behavior: BehaviorId
    spec: BehaviorSpec
    player: int
    id: int
    observations: Sequence[Array]  # per sensor
    mask: BoolArray
    reward: float = 0  # with its group's
    final: Sequence[Array] | None = None  # the last observations, if its episode ended
    truncated: bool = False


class SynchronizedGame:
    """Holds each player until all have asked for decisions.

    The agents are those in each player's first request, or those of one `behavior`, beside which
    the others idle. With `restarts` an agent that ends goes straight on to its next episode.
    Without, it idles until `reset`.
    """

    def __init__(
        self,
        launch: Callable[[int | None], Environment],
        players: int,
        behavior: str | None = None,
        *,
        restarts: bool,
        can_reseed: bool = True,
    ) -> None:
        self._launch, self._players, self._behavior = launch, players, behavior
        self._restarts, self._can_reseed = restarts, can_reseed
        self._game = launch(None)
        self._requests: dict[int, PlayerStep] = {}
        self._played = self._closed = False
        try:
            self.agents = self._find_agents()
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int | None = None) -> None:
        """Begin every agent's episode. A game takes a seed only as it starts, so one relaunches."""
        self.check_open()
        if seed is not None and self._can_reseed:
            self.close()
            self._game, self._closed = self._launch(seed), False
        elif self._played:
            self._game.reset()
        else:
            return
        self.agents, self._played = self._find_agents(), False

    def step(self, actions: Mapping[int, Actions]) -> None:
        """Play one action, with no batch axis, for each of these `agents` by index."""
        self.check_open()
        acting = [self.agents[index] for index in actions]
        chosen = {
            (a.player, a.behavior, a.id): actions[i] for i, a in zip(actions, acting, strict=True)
        }
        waiting = {agent.player for agent in acting}
        for player in waiting:
            request = self._requests.pop(player)
            answer = idle_actions(request)
            for part, row, agent_id in _deciding(request):
                if action := chosen.get((player, part.behavior, agent_id)):
                    for batch, values in zip(answer[part.behavior], action, strict=True):
                        batch[row] = values
            self._game.act(player, answer)
        self._played = True
        for agent in acting:
            agent.reward, agent.final, agent.truncated = 0, None, False
        while waiting:
            for step in self._game.poll(_POLL_SECONDS):
                own = [agent for agent in acting if agent.player == step.player]
                if not isinstance(step, PlayerStep):
                    raise GameError(f"{step.cause} Its agents' episodes are lost: call reset().")
                if self._take(step, own):
                    self._requests[step.player] = step
                    waiting.discard(step.player)
                else:
                    self._game.act(step.player, idle_actions(step))

    def close(self) -> None:
        """End the game."""
        self._closed = True
        self._game.close()

    def check_open(self) -> None:
        """Raise if the game is closed, since waiting for its players would never end."""
        if self._closed:
            raise GameError("The game is closed. Open another environment to play again.")

    def _find_agents(self) -> list[AgentSlot]:
        self._requests.clear()
        while len(self._requests) < self._players:
            for step in self._game.poll(_POLL_SECONDS):
                if not isinstance(step, PlayerStep):
                    self._requests.pop(step.player, None)
                elif any(_deciding(step)):
                    self._requests[step.player] = step
                else:
                    self._game.act(step.player, {})
        agents = [
            AgentSlot(part.behavior, part.spec, player, agent_id, *_seen(part, row))
            for player, request in sorted(self._requests.items())
            for part, row, agent_id in _deciding(request)
        ]
        if own := [agent for agent in agents if self._behavior in (None, agent.behavior.name)]:
            return own
        shown = sorted({agent.behavior.name for agent in agents})
        raise GameError(f"The game begins with {shown}, and not with {self._behavior!r}.")

    def _take(self, step: PlayerStep, agents: Sequence[AgentSlot]) -> bool:
        """Note a message's endings and decisions. Return whether it completes the step."""
        playing = {(agent.behavior, agent.id): agent for agent in agents if agent.final is None}
        for behavior, _, _, ends in step.behaviors:
            for row, agent_id in enumerate(ends.ids) if ends else ():
                if ends and (agent := playing.pop((behavior, agent_id), None)):
                    agent.final = [np.array(sensor[row]) for sensor in ends.observations]
                    agent.reward = float(ends.total_rewards[row])
                    agent.truncated = bool(ends.interrupted[row])
        due = {(a.behavior, a.id): a for a in agents if self._restarts or a.final is None}
        asking = {
            (part.behavior, agent_id): (part, row)
            for part, row, agent_id in _deciding(step)
            if self._behavior in (None, part.behavior.name)
        }
        own = [agent for agent in self.agents if agent.player == step.player]
        strangers = asking.keys() - {(agent.behavior, agent.id) for agent in own}
        if len(asking) > len(own) or len(strangers) > sum(each.final is not None for each in own):
            raise GameError(f"An agent has joined, or decides at another time. {_ADVICE}")
        # An agent that was disabled as it ended comes back under another id.
        for key in [key for key in asking if key not in due] if self._restarts else ():
            free = (k for k, a in due.items() if k[0] == key[0] and k not in asking and a.final)
            if old := next(free, None):
                due[key] = due.pop(old)
                due[key].id = key[1]
        if not due.keys() & asking.keys():
            return not due
        absent = [agent for key, agent in due.items() if key not in asking]
        if absent and all(agent.final is not None for agent in absent):
            raise GameError(
                f"An agent of {absent[0].behavior.name!r} has ended its episode and not begun "
                "another, while the others play on. Every slot of a Gymnasium environment must "
                "hold an agent. Use pettingzoo_env, in which agents can leave."
            )
        if absent:
            raise GameError(
                f"Only {len(due.keys() & asking.keys())} of {len(due)} agents asked for a "
                f"decision, but all must decide together and keep their behavior. {_ADVICE}"
            )
        for key, agent in due.items():
            part, row = asking[key]
            agent.observations, agent.mask = _seen(part, row)
            if agent.final is None and part.decisions:
                agent.reward = float(part.decisions.total_rewards[row])
        return True


def _deciding(step: PlayerStep) -> Iterator[tuple[BehaviorStep, int, int]]:
    for part in step.behaviors:
        for row, agent_id in enumerate(part.decisions.ids) if part.decisions else ():
            yield part, row, agent_id


def _seen(part: BehaviorStep, row: int) -> tuple[list[Array], BoolArray]:
    assert part.decisions
    observations = [np.array(sensor[row]) for sensor in part.decisions.observations]
    return observations, part.decisions.masks[row].copy()


class BehaviorSpaces:
    """One sensor is a `Box` and several are a `Dict`. So are one and both kinds of action."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._actions = actions = spec.actions
        names = [sensor.name for sensor in spec.observations]
        self._names = [n if n and names.count(n) == 1 else f"obs_{i}" for i, n in enumerate(names)]
        boxes = [
            spaces.Box(0, 255, sensor.shape, np.uint8)
            if sensor.dtype == "uint8"
            else spaces.Box(-np.inf, np.inf, sensor.shape)
            for sensor in spec.observations
        ]
        self.observation_space = _alone_or_dict(dict(zip(self._names, boxes, strict=True)))
        parts: dict[str, spaces.Space[Any]] = {}
        if actions.continuous:
            parts["continuous"] = spaces.Box(-1, 1, (actions.continuous,))
        if len(actions.branches) == 1:
            parts["discrete"] = spaces.Discrete(actions.branches[0])
        elif actions.branches:
            parts["discrete"] = spaces.MultiDiscrete(list(actions.branches))
        self.action_space, self._kinds = _alone_or_dict(parts), list(parts)

    def observation(self, sensors: Sequence[Array]) -> Any:
        """Return one agent's sensors as a member of `observation_space`."""
        return sensors[0] if len(sensors) == 1 else dict(zip(self._names, sensors, strict=True))

    def info(self, agent: AgentSlot) -> dict[str, Any]:
        """Return an agent's action mask as `action_space.sample` takes it. 1 means allowed."""
        if not (sizes := self._actions.branches):
            return {}
        branches = tuple(np.split(agent.mask.astype(np.int8), np.cumsum(sizes)[:-1]))
        mask = branches if len(branches) > 1 else branches[0]
        return {MASK_KEY: {"continuous": None, "discrete": mask} if len(self._kinds) > 1 else mask}

    def flat_info(self, agent: AgentSlot) -> dict[str, Any]:
        """Return the mask with its branches end to end, so that agents' masks can be stacked."""
        return {MASK_KEY: agent.mask.astype(np.int8)} if self._actions.branches else {}

    def action(self, action: Any) -> Actions:
        """Read a member of `action_space`. A NaN, an infinity or a fractional choice is refused."""
        parts = action if len(self._kinds) != 1 else {self._kinds[0]: action}
        continuous = np.ravel(parts.get("continuous", ())).astype(np.float32)
        choices, sizes = np.ravel(parts.get("discrete", ())), self._actions.branches
        fits = (len(continuous), len(choices)) == (self._actions.continuous, len(sizes))
        valid = all(
            choice in range(size) for choice, size in zip(choices.tolist(), sizes, strict=False)
        )
        if not (fits and valid and np.isfinite(continuous).all()):
            raise ValueError(f"The action {action!r} is not in {self.action_space}")
        discrete = choices.astype(np.int32)
        return Actions(continuous, discrete)


def _alone_or_dict(parts: dict[str, Any]) -> spaces.Space[Any]:
    space: spaces.Space[Any] = next(iter(parts.values())) if len(parts) == 1 else spaces.Dict(parts)
    return space
