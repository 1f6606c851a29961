"""Adam and RMSProp, with state that is the same on every device and steps that never read it back."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from bayes_ucbdqn.deep.settings import AgentSettings

_RMSPROP_DECAY = 0.95
_NEGLIGIBLE = 1e-30
FLUSH_PERIOD = 64  # steps: too few for a mean to decay from negligible to subnormal


def learning_rate_at(frames: int, settings: AgentSettings) -> float:
    progress = min(1, frames / settings.learning_rate_decay_frames)
    return settings.learning_rate * (1 - progress * (1 - settings.learning_rate_end_factor))


class Optimizer:
    """Keeps running means of each gradient and of its square."""

    def __init__(self, parameters: list[Tensor], settings: AgentSettings) -> None:
        self.parameters = parameters
        # A tensor, so that a captured step sees the rate change.
        self.rate = torch.tensor(settings.learning_rate, device=parameters[0].device)
        self.epsilon = settings.optimizer_epsilon
        self.weight_decay = settings.weight_decay
        self.state = {
            "mean": [torch.zeros_like(each) for each in parameters],
            "square": [torch.zeros_like(each) for each in parameters],
            "steps": [each.new_zeros(()) for each in parameters],
        }

    def minimize(self, loss: Tensor) -> None:
        """The backward pass, and one step."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        self.step(list(map(_laid_out_like, self.parameters, gradients)))

    def step(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Zeroes the means that have all but vanished, as those of a dead unit do.

        They would settle among the subnormal numbers, on which an Intel CPU is ten times slower.
        """
        for means in self.state["mean"] + self.state["square"]:
            means.copy_(torch.hardshrink(means, _NEGLIGIBLE))

    def load_state(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


class Adam(Optimizer):
    """PyTorch's fused kernel, without the per-step bookkeeping of `torch.optim.Adam`."""

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        adam(
            self.parameters,
            gradients,
            self.state["mean"],
            self.state["square"],
            [],
            self.state["steps"],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=True,
            eps=self.epsilon,
            maximize=False,
        )


class RMSProp(Optimizer):
    """Centred, with ε inside the square root as in Optax. PyTorch's own adds it outside."""

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        for weight, gradient, mean, square in zip(
            self.parameters, gradients, self.state["mean"], self.state["square"], strict=True
        ):
            if self.weight_decay:
                weight.mul_(1 - self.rate * self.weight_decay)
            mean.lerp_(gradient, 1 - _RMSPROP_DECAY)
            square.mul_(_RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - _RMSPROP_DECAY)
            # Rounding can take the variance of a steady gradient below zero.
            variance = torch.addcmul(square, mean, mean, value=-1).clamp_min_(0)
            weight.addcdiv_(gradient, variance.add_(self.epsilon).sqrt_().div_(self.rate), value=-1)


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused optimiser pairs up weights and gradients by their place in memory."""
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)


OPTIMIZERS = {"adam": Adam, "rmsprop": RMSProp}
