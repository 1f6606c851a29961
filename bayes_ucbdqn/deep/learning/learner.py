"""The one update that every agent uses: batch → prior → target → loss → step."""

import copy
from typing import Any

import torch
from torch import Tensor

from bayes_ucbdqn.deep.agents import Agent
from bayes_ucbdqn.deep.learning.equations import td_target
from bayes_ucbdqn.deep.learning.optimizers import OPTIMIZERS
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.deep.parts.assembly import Parts
from bayes_ucbdqn.deep.replay.memory import Batch
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.views import legal_scores, per_head


class Learner:
    def __init__(self, network: QNetwork, agent: Agent, parts: Parts, settings: AgentSettings) -> None:
        self.online = network
        self.target = copy.deepcopy(network).requires_grad_(False)
        weights = zip(self.target.parameters(), network.parameters(), strict=True)
        self._paired_weights = [(ours, theirs.detach()) for ours, theirs in weights if theirs.requires_grad]
        self._paired_statistics = list(zip(self.target.buffers(), network.buffers(), strict=True))
        self._view = agent.target
        self._parts = parts
        self._settings = settings
        trained = (each for module in (network, *parts) for each in module.parameters() if each.requires_grad)
        self._parameters: list[Tensor] = list(dict.fromkeys(trained))
        self.optimizer = OPTIMIZERS[settings.optimizer](self._parameters, settings)

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """y: (N, B), or (N, 1) where the heads share it."""
        view, settings = self._view, self._settings
        inputs, illegal = self._inputs(batch.next_states), self.online.illegal(batch.next_states)
        q = self.target(inputs)
        values = picks = per_head(view, q, settings)
        if settings.double or illegal is not None:
            picks = legal_scores(view, self.online(inputs) if settings.double else q, illegal, settings)
        return td_target(reward=batch.rewards, discount=batch.discounts, picks=picks, values=values)

    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """One step. Returns the loss, and the Q-values (N, B) of the batch's actions before the step.

        Shapes are static and nothing is read on the host, so this is what a CUDA graph captures.
        """
        parts = self._parts
        for part in parts:
            batch = part.revise(batch)
        target = self.targets(batch) if parts.loss.needs_target else batch.rewards
        prediction = self.online.predict(self._inputs(batch.states), batch.actions)
        loss = parts.loss(batch, prediction, target)
        for part in parts:
            if (term := part.loss_term(batch, prediction)) is not None:
                loss = loss + term
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.optimizer.step(list(map(_laid_out_like, self._parameters, gradients)))
        q = prediction.taken.detach()
        parts.sampler.note_errors(batch, target - q)
        return loss.detach(), q

    def _inputs(self, stacks: Tensor) -> list[Tensor]:
        inputs = self.online.unpack(stacks)
        for part in self._parts:
            inputs = part.augment(inputs)
        return inputs

    def move_target(self) -> None:
        """Takes the target network `target_rate` of the way to the online one."""
        rate = self._settings.target_rate
        if rate == 1:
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


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused optimiser pairs up weights and gradients by their place in memory."""
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)
