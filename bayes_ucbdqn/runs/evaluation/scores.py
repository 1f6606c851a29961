"""Scores as users get them. Nothing here imports torch."""

from dataclasses import dataclass

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.scores_text import format_score
from bayes_ucbdqn.envs import games


@dataclass(frozen=True)
class EvaluationResult:
    env: str
    frames: int  # that the agent had trained for
    returns: list[float]
    episodes: int
    mean_return: float
    std_return: float
    human_normalized: float | None  # None without a baseline
    truncated: int  # a count of episodes
    cut: int  # those of them that a cap ended, and not the env


def human_normalized(game: str, score: games.Score) -> games.Score:
    """An Atari score, or an array of them, on the scale where random play is 0 and a human is 1."""
    found = games.find_game(game)
    if found is None:
        raise unknown_name("Atari game", game, games.baselines())
    if found not in games.baselines():
        raise InputError(f"{found} is not one of the 57 games with a human score")
    return games.normalize(found, score)


def describe_score(episodes: int, mean_return: float, normalized: float | None, cut: int = 0) -> str:
    text = f"mean return {format_score(mean_return)} over {episodes} episode{'s' * (episodes != 1)}"
    if normalized is not None:
        text += f", human-normalised {normalized:z.3f}"
    return f"{text}. Not a whole score: {cut} cut short. max_episode_frames sets the cap" if cut else text
