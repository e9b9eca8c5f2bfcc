"""Tic-tac-toe as Unity users write it: two teams, action masks, and only the mover decides."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from trainers import api
from trainers.envs.base import Actions, Decisions
from trainers.envs.scenes.scene import Outcome, Parameters, Scene, Script, discrete_actions
from trainers.specs import ActionSpec, Array, BehaviorSpec, BoolArray, ObservationSpec

_CELLS = np.arange(9).reshape(3, 3)
LINES = np.array([*_CELLS, *_CELLS.T, _CELLS.diagonal(), _CELLS[::-1].diagonal()])
MARKS = np.array([1, -1])  # of team 0, which always begins, and team 1
SAMPLES = 200


class TicTacToe(Scene):
    """A win pays 1 and a loss -1. An agent sees its own marks as 1 and the other's as -1."""

    behaviors: ClassVar = {
        "TicTacToe": BehaviorSpec(
            (ObservationSpec((9,), "VectorSensor_size9"),), ActionSpec(branches=(9,))
        )
    }
    default_agents, time_limit, teams = 32, 9, (0, 1)

    def __init__(self, count: int, random: np.random.Generator) -> None:
        super().__init__(count, random)
        self.boards = np.zeros((len(self.agents) // 2, 9), np.float32)
        self.over = np.zeros(len(self.boards), bool)

    def begin(self, agents: Array, parameters: Parameters) -> None:
        """Clear the boards."""
        self.boards[agents // 2], self.over[agents // 2] = 0, False

    def agents_of(self, behavior: str) -> Array:
        """List those whose turn it is, and both sides of a game that has just ended."""
        return np.flatnonzero((self._movers()[:, None] == self.teams) | self.over[:, None])

    def advance(self, actions: Mapping[str, Actions]) -> Outcome:
        """Make one move on each board."""
        cells = actions["TicTacToe"].discrete[:, 0]
        self.boards[np.arange(len(cells)), cells] = MARKS[self._movers()]
        sums = self.boards[:, LINES].sum(2)
        winners = (sums == 3).any(1) * 1.0 - (sums == -3).any(1)
        self.over = (winners != 0) | self.boards.all(1)
        return Outcome(np.outer(winners, MARKS).ravel(), self.over.repeat(2))

    def observe(self, behavior: str) -> Sequence[Array]:
        """Return the board from each agent's side."""
        return [np.float32(self.boards[:, None] * MARKS[:, None]).reshape(-1, 9)]

    def allowed(self, behavior: str) -> BoolArray:
        """Allow the empty cells."""
        return (self.boards == 0).repeat(2, 0)

    @staticmethod
    def script() -> Script:
        """Make the first of the perfect moves."""

        def move(behavior: str, decisions: Decisions) -> Actions:
            boards = decisions.observations[0].astype(int).tolist()
            return discrete_actions(np.array([_best_moves(tuple(each))[1][0] for each in boards]))

        return move

    def _movers(self) -> Array:
        return np.count_nonzero(self.boards, 1) % 2


Board = tuple[int, ...]  # from the side of the player to move


def _after(board: Board, cell: int) -> Board:
    return tuple(-1 if place == cell else -mark for place, mark in enumerate(board))


@cache
def _result(board: Board) -> int | None:
    """Return -1 if the player to move has lost, 0 for a draw, and None while the game goes on."""
    return -1 if (np.array(board)[LINES].sum(1) == -3).any() else 0 if all(board) else None


@cache
def _best_moves(board: Board) -> tuple[int, list[int]]:
    """Return the board's minimax value, and every move that keeps it."""
    if (result := _result(board)) is not None:
        return result, []
    values = {cell: -_best_moves(_after(board, cell))[0] for cell in range(9) if not board[cell]}
    best = max(values.values())
    return best, [cell for cell, value in values.items() if value == best]


def loss_rate(model: Path) -> float:
    """Return a model's chance of losing to a player who picks among perfect moves at random.

    The model samples its moves, as it does in Unity, and begins half of the games. The chance is
    summed over every line of play, with `SAMPLES` moves drawn on each board.
    """
    policy = api.load_policy(model)

    @cache
    def chance(board: Board, own_turn: bool) -> float:
        if (result := _result(board)) is not None:
            return float(own_turn and result < 0)
        if own_turn:
            seen = np.tile(np.float32(board), (SAMPLES, 1))
            moves = policy.decide([seen], seen == 0, seen[:, :0]).actions.discrete[:, 0]
        else:
            moves = _best_moves(board)[1]
        cells, counts = np.unique(moves, return_counts=True)
        chances = [chance(_after(board, cell), not own_turn) for cell in cells]
        return float(np.average(chances, weights=counts))

    return (chance((0,) * 9, True) + chance((0,) * 9, False)) / 2
