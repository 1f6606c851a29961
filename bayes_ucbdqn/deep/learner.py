"""The one update that every agent uses. N is the batch, B the heads, A the actions."""

import copy
from typing import Any

import torch
from torch import Tensor

from bayes_ucbdqn.deep.agents import Agent
from bayes_ucbdqn.deep.assembly import Parts
from bayes_ucbdqn.deep.equations import td_target, with_prior
from bayes_ucbdqn.deep.networks.memory import Tape
from bayes_ucbdqn.deep.networks.q_network import Prediction, QNetwork
from bayes_ucbdqn.deep.optimizers import OPTIMIZERS
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.views import legal_scores, per_head


class Learner:
    """The online network, the target network and the optimiser."""

    def __init__(self, network: QNetwork, agent: Agent, parts: Parts, settings: AgentSettings) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.agent = agent
        self.parts = parts
        self.settings = settings
        trained = (each for module in (network, *parts) for each in module.parameters() if each.requires_grad)
        self.optimizer = OPTIMIZERS[settings.optimizer](list(dict.fromkeys(trained)), settings)
        weights = zip(self.target.parameters(), network.parameters(), strict=True)
        self._paired_weights = [(ours, theirs.detach()) for ours, theirs in weights if theirs.requires_grad]
        self._paired_statistics = list(zip(self.target.buffers(), network.buffers(), strict=True))

    def update(self, batch: Batch) -> tuple[Tensor, Prediction, Batch]:
        """One gradient step. Returns the loss, the prediction before the step, and the batch as it was used.

        Training may record this function and replay its kernels, as graphs.py explains.
        """
        for part in self.parts:  # importance weights, bonuses and the like
            batch = part.revise(batch)

        target = self.targets(batch) if self.parts.loss.needs_target else batch.rewards
        prediction = self.online.predict(self._inputs(batch.states, batch.tape), batch.actions, batch.tape)

        # Σ_b z_b ℓ(Q_b(s, a) − y_b), where z_b is the batch's `weights`
        loss = self.parts.loss(batch, prediction, target)
        for part in self.parts:
            if (term := part.loss_term(batch, prediction)) is not None:
                loss = loss + term
        self.optimizer.minimize(loss)

        self.parts.sampler.note_errors(batch, target - prediction.taken.detach())
        self.parts.sampler.note_prediction(batch, prediction)
        return loss.detach(), prediction, batch

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """y: (N, B), or (N, 1) where the heads share it."""
        settings, prior = self.settings, self.parts.prior
        view = self.agent.target  # how the heads become one value. For Bayes-UCBDQN, their κ-quantile U
        tape, illegal = batch.next_tape, self.online.illegal(batch.next_states)
        inputs = self._inputs(batch.next_states, tape)

        # y = r + γⁿ U_target(s′, a*), where a* is the legal action with the highest U_online or U_target
        q = self.target(inputs, tape)
        values = per_head(view, q, settings)
        if settings.double:
            picks = legal_scores(view, self.online(inputs, tape), illegal, settings)
        else:
            picks = values if illegal is None else legal_scores(view, q, illegal, settings)
        y = td_target(reward=batch.rewards, discount=batch.discounts, picks=picks, values=values)

        if self.agent.reward_noise:
            y = y + self.online.reward_scale * batch.fields["reward_noise"]

        # y_b = (y + w_b · y₀) / (1 + w_b), where y₀ is the optimistic pseudo-target
        if (mixture := prior.mixture(batch)) is not None:
            y = with_prior(target=y, pseudo_target=mixture.pseudo_target, weight=mixture.weight)
        return y

    def update_target(self) -> None:
        """Moves the target network `target_rate` of the way to the online one."""
        rate = self.settings.target_rate
        if rate == 1 and self.online.has_own_modules:  # which may have state besides weights and buffers
            return self.copy_to_target()
        for weight, online in self._paired_weights:
            weight.lerp_(online, rate)
        for statistic, online in self._paired_statistics:
            statistic.copy_(online)

    def copy_to_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {
            "online": self.online.state_dict(),
            "target": self.target.state_dict(),
            "optimizer": self.optimizer.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.online.load_state_dict(state["online"])
        self.target.load_state_dict(state["target"])
        self.optimizer.load_state(state["optimizer"])

    def _inputs(self, states: Tensor, tape: Tape | None) -> list[Tensor]:
        inputs = self.online.unpack(tape.states if tape else states)
        for part in self.parts:
            inputs = part.augment(inputs)
        return inputs
