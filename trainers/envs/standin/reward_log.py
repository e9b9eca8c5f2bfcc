"""A player's own log of episode rewards, by which any two trainers can be compared."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainers.envs.base import BehaviorStep, rewards_by_agent
from trainers.errors import OutputError
from trainers.settings.parameters import Constant, Sampler

FORMAT_VERSION = 1


class RewardLog:
    """Writes a line of JSON for each message that was answered, at once, in case of a kill."""

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("w", encoding="utf-8", buffering=1)
        except OSError as error:
            raise OutputError(f"Cannot write the trace {path}: {error}") from error
        self._write({"format_version": FORMAT_VERSION})
        self._rewards: defaultdict[int, float] = defaultdict(float)

    def record_step(self, steps: Sequence[BehaviorStep]) -> None:
        """Note the time, a message's decisions, and the rewards of the episodes that it ended."""
        counts: Counter[str] = Counter()
        episodes = []
        for (name, _), _, _, endings in steps:
            if endings:
                for agent, reward in rewards_by_agent(endings):
                    episodes.append((name, self._rewards.pop(agent, 0.0) + reward))
        for (name, _), _, decisions, _ in steps:
            if decisions:
                counts[name] += len(decisions.ids)
                for agent, reward in rewards_by_agent(decisions):
                    self._rewards[agent] += reward
        self._write({"time": time.time(), "decisions": counts, "episodes": episodes})

    def record_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        """Note new parameters. One that is drawn at random has the value null."""
        values = {n: s.value if isinstance(s, Constant) else None for n, s in samplers.items()}
        if values:
            self._write({"time": time.time(), "parameters": values})

    def reset(self) -> None:
        """Forget the episodes under way."""
        self._rewards.clear()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _write(self, line: Mapping[str, object]) -> None:
        self._file.write(f"{json.dumps(line)}\n")
