"""What all priors share."""

from typing import NamedTuple

import numpy as np

from bayes_ucbdqn.deep.parts.part import Part


class PseudoRecords(NamedTuple):
    """Terminal records that no env played. Each points to the state that one of the envs is in."""

    envs: np.ndarray  # (M,)
    actions: np.ndarray  # (M,)
    target: float


class Prior(Part):
    """No optimism. A prior adds some by placing pseudo-records, or by revising a batch's targets."""

    def pseudo_records(self, rows: np.ndarray) -> PseudoRecords | None:
        """Gets the states (E, observation_bytes) that the envs are now in. The result is stored next."""
        return None
