"""How often one player may be replaced."""

from collections import deque

from trainers.settings.run import EnvSettings


class RestartBudget:
    """ML-Agents' two limits: restarts in all, and restarts per period. -1 lifts either."""

    def __init__(self, env: EnvSettings) -> None:
        self.used = 0
        self._env = env
        self._recent: deque[float] = deque()

    def spend(self, now: float) -> str | None:
        """Count a restart at `now` seconds, or name the limit that forbids it."""
        env = self._env
        while self._recent and now - self._recent[0] >= env.restarts_rate_limit_period_s:
            self._recent.popleft()
        if 0 <= env.max_lifetime_restarts <= self.used:
            return f"--max-lifetime-restarts is {env.max_lifetime_restarts}"
        if 0 <= env.restarts_rate_limit_n <= len(self._recent):
            return (
                f"--restarts-rate-limit-n is {env.restarts_rate_limit_n} "
                f"in {env.restarts_rate_limit_period_s:g} s"
            )
        self.used += 1
        self._recent.append(now)
        return None
