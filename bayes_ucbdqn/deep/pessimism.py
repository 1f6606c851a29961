"""What makes `bayes-lcbdqn` cautious. N is the batch, B the heads, A the actions."""

import zlib

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bayes_ucbdqn.deep.equations import weighted_loss
from bayes_ucbdqn.deep.losses import Loss
from bayes_ucbdqn.deep.networks.q_network import Prediction
from bayes_ucbdqn.deep.part import Setup
from bayes_ucbdqn.deep.priors import LONGEST_HORIZON, Prior
from bayes_ucbdqn.deep.replay import Batch
from bayes_ucbdqn.deep.views import legal_scores, quantile

_MARGIN = 1.5  # value scales, by which a pseudo-target lies below the value of the logged action
_FEWEST_STATES, _MOST_STATES = 12, 1000  # that the pseudo-data is enough for
_PSEUDO_TRANSITIONS = 10  # for each action of such a state, each of which weighs `pseudo_weight`
_UNTRIED_WEIGHT = 0.1
_GAIN = 4.0  # on the classifier's outputs, or weight decay would keep it from becoming certain
_HELD_OUT_PERIOD = 5  # steps
_GAP_SHARE, _MOST_WIDENING = 0.8, 0.25  # the latter in value scales


class PessimisticPrior(Prior):
    """A fixed amount of pseudo-data, which says that any other action is worse than the logged one.

    In a table, every state has the same amount for each action, as in the paper. A network tells about as
    many states apart as it has inputs, so all states share the amount for that many. It takes no room in the
    replay buffer, because the update has the Q-values of all actions anyway.
    """

    shares: Tensor  # for each step: the weight of the pseudo-data that comes with it

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("shares", torch.zeros(setup.replay.steps.capacity))
        self.logger = LoggingPolicy(setup.network.feature_count, setup.interface.actions)
        self.counted = 0  # steps

    def before_updates(self) -> None:
        """Shares the pseudo-data out: once for a dataset, and online whenever the data has doubled."""
        replay = self.setup.replay
        if replay.steps.written < 2 * self.counted:
            return
        self.counted, slots = replay.steps.written, replay.slots()
        chunks = (replay.columns(each)["states"] for each in slots.to(replay.device).split(1024))
        keys = [zlib.crc32(state) for each in chunks for state in replay.observations_at(each).cpu().numpy()]
        _, which, visits = np.unique(keys, return_inverse=True, return_counts=True)
        enough_for = np.clip(self.setup.interface.inputs, _FEWEST_STATES, _MOST_STATES)
        per_state = _PSEUDO_TRANSITIONS * min(1, enough_for / len(visits))
        per_step = np.full(len(self.shares), per_state, float)
        per_step[slots.numpy()] /= visits[which]
        self.shares.copy_(torch.from_numpy(self.settings.pseudo_weight * per_step.clip(max=1)))

    def loss_term(self, batch: Batch, prediction: Prediction) -> Tensor:
        chances, loggers_loss = self.logger(prediction.features.detach(), batch)
        share = self.shares[batch.slots].unsqueeze(1)
        # In a large dataset the share is too small to steer a network, even where no real data opposes it.
        # So it gains weight where it makes up nearly all that is known of an action.
        weights = share + _UNTRIED_WEIGHT * (share / (share + chances)).pow(4)
        weights = weights.scatter(1, batch.actions, 0.0)
        # A head borrows its neighbour's draw, which is independent of its own weight on the real transition.
        weights = batch.weights.roll(1, dims=1).unsqueeze(2) * weights.unsqueeze(1)

        above = (prediction.q - prediction.taken.detach().unsqueeze(2)) / self.setup.network.value_scale
        errors = (above + _MARGIN).relu()  # the prior never raises a value
        loss = weighted_loss(errors=errors, weights=weights, loss=self.settings.loss)
        return loss + loggers_loss - loggers_loss.detach()  # the logged loss stays that of the values


class LoggingPolicy(nn.Module):
    """Learns how likely the dataset is to take each action in a state.

    A classifier that has memorised its data would call a rare action untried nearly everywhere. So some
    steps train only its calibration (Platt scaling), which takes such certainty back.
    """

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.classifier = nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, actions))
        self.sharpness = nn.Parameter(torch.ones(1))
        self.bias = nn.Parameter(torch.zeros(actions))

    def forward(self, features: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The chances (N, A), and its own loss."""
        logits = _GAIN * self.classifier(functional.layer_norm(features, features.shape[1:]))
        calibrated = torch.addcmul(self.bias, self.sharpness, logits.detach())
        is_held_out = (batch.slots % _HELD_OUT_PERIOD == 0).unsqueeze(1)
        log_chances = torch.where(is_held_out, calibrated, logits).log_softmax(dim=1)
        return calibrated.detach().softmax(dim=1), -log_chances.gather(1, batch.actions).mean()


class BoundedLoss(Loss):
    """Keeps targets within what the rewards so far can add up to, so that extrapolation cannot run away."""

    lowest: Tensor
    highest: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("lowest", torch.tensor(torch.inf))
        self.register_buffer("highest", torch.tensor(-torch.inf))

    def forward(self, batch: Batch, prediction: Prediction, target: Tensor) -> Tensor:
        # A chain of transitions lies between the worst and the best of them, each repeated for ever.
        for_ever = batch.rewards / (1 - batch.discounts).clamp_min(1 / LONGEST_HORIZON)
        self.lowest.clamp_(max=for_ever.min())
        self.highest.clamp_(min=for_ever.max())
        return super().forward(batch, prediction, target.clamp(self.lowest, self.highest))


class AdvantageLoss(BoundedLoss):
    """Advantage learning (Baird 1999): lowers the target of an action by part of its gap to the best one.

    That keeps the best action and its value. Without it, an action that merely wastes a step is so close to
    the best that the network's errors decide, and no env is there to correct a policy that goes in circles.
    """

    def forward(self, batch: Batch, prediction: Prediction, target: Tensor) -> Tensor:
        network = self.setup.network
        scores = legal_scores(quantile, prediction.q.detach(), network.illegal(batch.states), self.settings)
        gaps = scores.amax(dim=2) - scores[:, 0].gather(1, batch.actions)
        widening = torch.minimum(_GAP_SHARE * gaps, _MOST_WIDENING * network.value_scale)
        return super().forward(batch, prediction, target - widening)
