"""A game as other libraries expect: all agents act, then all observe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainers.envs.base import (
    Actions,
    BehaviorId,
    BehaviorStep,
    Environment,
    PlayerStep,
    idle_actions,
)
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
        """Begin every agent's episode. With a `seed`, launch the game again, to give it that."""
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
        """Fill in the agents that acted from a message. Return whether it completes their step.

        It does when all that are `due` another decision are `asking` for one. If only some are,
        the game cannot be played in step.
        """
        _note_endings(step, agents)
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


def _note_endings(step: PlayerStep, agents: Sequence[AgentSlot]) -> None:
    playing = {(agent.behavior, agent.id): agent for agent in agents if agent.final is None}
    for behavior, _, _, ends in step.behaviors:
        for row, agent_id in enumerate(ends.ids) if ends else ():
            if ends and (agent := playing.pop((behavior, agent_id), None)):
                agent.final = [np.array(sensor[row]) for sensor in ends.observations]
                agent.reward = float(ends.total_rewards[row])
                agent.truncated = bool(ends.interrupted[row])


def _deciding(step: PlayerStep) -> Iterator[tuple[BehaviorStep, int, int]]:
    for part in step.behaviors:
        for row, agent_id in enumerate(part.decisions.ids) if part.decisions else ():
            yield part, row, agent_id


def _seen(part: BehaviorStep, row: int) -> tuple[list[Array], BoolArray]:
    assert part.decisions
    observations = [np.array(sensor[row]) for sensor in part.decisions.observations]
    return observations, part.decisions.masks[row].copy()
