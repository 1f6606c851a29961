"""bsuite's rule for when a Deep Sea is solved."""

from collections.abc import Iterable

from bayes_ucbdqn.envs.deep_sea import Sea

MOST_EPISODES = 10_000
SCORED_SIZES = range(10, 51, 2)


class Tally:
    """Solved once under 90% of all episodes were bad; if stochastic, under 80%, from episode 100 on."""

    def __init__(self, sea: Sea) -> None:
        self.episodes = 0
        self.solved_at: int | None = None
        self._bad = 0
        self._bad_percent, self._first = (80, 100) if sea.stochastic else (90, 1)
        self._last = min(MOST_EPISODES, 2**sea.size + 99)  # after that, dithering would solve it too

    def __str__(self) -> str:
        if self.solved_at:
            return (
                f"Solved at episode {self.solved_at:,}, by bsuite's rule. "
                "It counts training's episodes, so an evaluation may still miss the treasure"
            )
        return f"Not solved {'in time' if self.is_decided else 'yet'}, after {self.episodes:,} episodes"

    @property
    def is_decided(self) -> bool:
        """Solved, or so many episodes were bad that no later ones could solve it in time."""
        return self.solved_at is not None or self.episodes >= self._last or not self._would_pass(self._last)

    def extend(self, successes: Iterable[bool]) -> None:
        """Counts episodes, up to the one that decides."""
        for success in successes:
            if self.is_decided:
                return
            self.episodes += 1
            self._bad += not success
            if self.episodes >= self._first and self._would_pass(self.episodes):
                self.solved_at = self.episodes

    def _would_pass(self, episodes: int) -> bool:
        return 100 * self._bad < self._bad_percent * episodes
