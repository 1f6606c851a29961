"""Self-imitation (Oh et al. 2018): the agent repeats what has led it to a reward."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.deep.equations import legal_means
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.part import Experience, Part, Setup
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.settings import AgentSettings

# Both are in units of the largest reward.
_POLICY_WEIGHT, _TEMPERATURE = 0.1, 0.03
_BASE = 2**20  # a place is stored as two digits, because one float32 is exact only up to 2²⁴


def self_imitation_loss(*, q: Tensor, taken: Tensor, returns: Tensor, illegal: Tensor | None) -> Tensor:
    """Where a positive return followed, Q should not lie below it, and the action should be the greedy one.

    q: (N, B, A); taken: (N, B); returns: (N, 1). Like the main loss it sums the heads and averages the batch.
    """
    shortfall = (returns - taken).relu() * (returns > 0)
    value_loss = functional.huber_loss(shortfall, torch.zeros_like(shortfall), reduction="sum")
    scores = legal_means(q=q, illegal=illegal)
    soft_best = _TEMPERATURE * (scores / _TEMPERATURE).logsumexp(dim=1, keepdim=True)
    policy_loss = (returns.clamp(0, 1) * (soft_best - taken)).sum()
    return (value_loss + _POLICY_WEIGHT * policy_loss) / len(q)


class SelfImitation(Part):
    """A step is stored long before its return is known. So it holds only its place in a
    table, and each reward is added there to the steps that led to it.
    """

    returns: Tensor  # a ring (steps, E): the discounted rewards that have followed each step so far

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        steps = self.settings.replay_steps // setup.envs + self.settings.n_step + 1
        self.register_buffer("returns", torch.zeros(steps, setup.envs))
        self.turn = 0
        self.lengths = np.zeros(setup.envs, int)  # of the stretches that a reward counts for

    @classmethod
    def fields(cls, settings: AgentSettings, spec: EnvSpec) -> Mapping[str, int]:
        return {"return_place": 2}

    def observe(self, step: Experience) -> dict[str, np.ndarray]:
        (steps, envs), turn = self.returns.shape, self.turn
        self.returns[turn] = 0
        self.lengths += 1
        for env in np.flatnonzero(step.rewards).tolist():
            ago = torch.arange(min(self.lengths[env], steps), device=self.returns.device)
            self.returns[(turn - ago) % steps, env] += step.rewards[env].item() * self.settings.discount**ago
        self.lengths[step.ended | step.stops] = 0
        self.turn = (turn + 1) % steps
        return {"return_place": np.stack(np.divmod(turn * envs + np.arange(envs), _BASE), axis=1)}

    def abandon_episodes(self) -> None:
        self.lengths[:] = 0

    def returns_of(self, batch: Batch) -> Tensor:
        """(N, 1). A pseudo-transition was never played, so nothing followed it."""
        high, low = batch.fields["return_place"].long().split(1, dim=1)
        return self.returns.flatten()[high * _BASE + low] * (1 - batch.pseudo)

    def loss_term(self, batch: Batch, prediction: Prediction) -> Tensor:
        network, returns = self.setup.network, self.returns_of(batch)
        self.report("learn/imitated_return", returns)
        q, taken, returns = (
            each / network.reward_scale for each in (prediction.q, prediction.taken, returns)
        )
        loss = self_imitation_loss(q=q, taken=taken, returns=returns, illegal=network.illegal(batch.states))
        return loss * network.reward_to_value**2
