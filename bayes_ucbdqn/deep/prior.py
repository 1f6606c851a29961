"""The prior: pseudo-records, whose optimistic targets stand in for an exploration bonus."""

import numpy as np

from bayes_ucbdqn.deep.settings import AgentSettings


def pseudo_records(
    current: np.ndarray, actions: int, settings: AgentSettings, rng: np.random.Generator
) -> np.ndarray:
    """The pseudo-records for one step, given the E real records that the step begins.

    Algorithm 3 of the paper: with a small probability, the current state and a uniform action.
    Each is a terminal record whose reward is the pseudo-target, and points to the real record's frames.
    """
    if settings.pseudo_targets == "none":
        return current[:0]
    records = current[rng.random(len(current)) < settings.pseudo_probability]
    if len(records):
        records["actions"] = rng.integers(actions, size=len(records))
        records["next_states"] = records["states"]
        records["rewards"] = settings.pseudo_value
        records["discounts"] = 0
        records["pseudo"] = 1
    return records
