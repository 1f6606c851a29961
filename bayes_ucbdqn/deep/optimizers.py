"""Adam, SOAP and RMSProp, with state that is the same on every device and steps that never read it back."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from bayes_ucbdqn.deep.settings import AgentSettings

_RMSPROP_DECAY = 0.95
_NEGLIGIBLE = 1e-30
_FLUSH_PERIOD = 64  # steps: too few for a mean to decay from negligible to subnormal
_COVARIANCE_PERIOD, _COVARIANCE_RATE = 4, 0.04
_BASIS_PERIOD = 40
_LONGEST_SIDE = 320  # a longer side of a matrix costs too much to rotate


def learning_rate_at(frames: int, settings: AgentSettings) -> float:
    progress = min(1, frames / settings.learning_rate_decay_frames)
    return settings.learning_rate * (1 - progress * (1 - settings.learning_rate_end_factor))


class Optimizer:
    """Keeps running means of each gradient and of its square."""

    period = _FLUSH_PERIOD  # `after_step` has work only at multiples of this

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

    def after_step(self, steps: int) -> None:
        """What is done only now and then, and so outside any graph."""
        if steps % _FLUSH_PERIOD == 0:
            # A dead unit's means would settle among the subnormal numbers, which are slow on Intel CPUs.
            for means in self.state["mean"] + self.state["square"]:
                means.copy_(torch.hardshrink(means, _NEGLIGIBLE))

    def load_state(self, state: dict[str, list[Tensor]]) -> None:
        for name, tensors in self.state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


class Adam(Optimizer):
    """PyTorch's fused kernel, without the per-step bookkeeping of `torch.optim.Adam`."""

    square_decay = 0.999

    def step(self, gradients: list[Tensor]) -> None:
        self._adam(self.parameters, gradients)

    @torch.no_grad()
    def _adam(self, weights: list[Tensor], gradients: list[Tensor]) -> None:
        adam(
            weights,
            gradients,
            self.state["mean"],
            self.state["square"],
            [],
            self.state["steps"],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.square_decay,
            lr=self.rate,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=True,
            eps=self.epsilon,
            maximize=False,
        )


class Soap(Adam):
    """SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's gradient covariances."""

    square_decay = 0.99
    period = _COVARIANCE_PERIOD

    def __init__(self, parameters: list[Tensor], settings: AgentSettings) -> None:
        super().__init__(parameters, settings)
        dtype = torch.bfloat16 if settings.precision == "bfloat16" else torch.float32
        self._matrices = [_RotatedMatrix(each.detach(), dtype) for each in parameters]
        self.state |= {
            "mean": [each.mean for each in self._matrices],
            "square": [each.square for each in self._matrices],
            "covariances": [side for each in self._matrices for side in each.covariances.values()],
            "bases": [side for each in self._matrices for side in each.bases.values()],
        }

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        rotated = [matrix.rotate(each) for matrix, each in zip(self._matrices, gradients, strict=True)]
        changes = [torch.zeros_like(each) for each in rotated]
        self._adam(changes, rotated)
        for matrix, change in zip(self._matrices, changes, strict=True):
            if self.weight_decay:
                matrix.weights.mul_(1 - self.rate * self.weight_decay)
            matrix.weights.add_(matrix.rotate_back(change))

    def after_step(self, steps: int) -> None:
        super().after_step(steps)
        for matrix in self._matrices if steps % _COVARIANCE_PERIOD == 0 else ():
            matrix.update_covariances()
            if steps % _BASIS_PERIOD == _COVARIANCE_PERIOD:
                matrix.update_bases()


class _RotatedMatrix:
    """A parameter as a matrix, with an eigenbasis for its rows (axis 0) and one for its columns (axis 1)."""

    def __init__(self, parameter: Tensor, dtype: torch.dtype) -> None:
        self.weights = _as_matrix(parameter)
        self.gradient, self.mean, self.square = (torch.zeros_like(self.weights) for _ in range(3))
        shape, device = self.weights.shape, parameter.device
        sides = {axis: side for axis, side in enumerate(shape) if min(shape) > 1 and side <= _LONGEST_SIDE}
        self.covariances = {axis: torch.zeros(side, side, device=device) for axis, side in sides.items()}
        self.bases = {axis: torch.eye(side, dtype=dtype, device=device) for axis, side in sides.items()}

    def rotate(self, gradient: Tensor) -> Tensor:
        matrix = self.gradient.copy_(_as_matrix(gradient))
        for axis, basis in self.bases.items():
            matrix = _times(basis.T, matrix, axis)
        return _laid_out_like(self.weights, matrix.float())

    def rotate_back(self, matrix: Tensor) -> Tensor:
        for axis, basis in self.bases.items():
            matrix = _times(basis, matrix, axis)
        return matrix

    def update_covariances(self) -> None:
        for axis, covariance in self.covariances.items():
            gradient = self.gradient.movedim(axis, 0).to(self.bases[axis].dtype)
            covariance.lerp_((gradient @ gradient.T).float(), _COVARIANCE_RATE)

    def update_bases(self) -> None:
        """Adam's means turn with the basis: those of the gradient as a vector, its squares as variances."""
        for axis, covariance in self.covariances.items():
            # The small diagonal keeps the solver converging where units are dead. MPS has no solver.
            scaled = (covariance / covariance.trace()).nan_to_num(0, 0, 0).cpu() + 1e-7 * torch.eye(
                len(covariance)
            )
            basis = torch.linalg.eigh(scaled).eigenvectors.to(covariance.device)
            turn = basis.T @ self.bases[axis].float()
            self.mean.copy_(_times(turn, self.mean, axis))
            self.square.copy_(_times(turn.square(), self.square, axis))
            self.bases[axis].copy_(basis)


def _as_matrix(weights: Tensor) -> Tensor:
    """A view with a row for each output. Anything but a linear layer or a convolution is one row."""
    if weights.dim() == 4:  # its channels lie first or last in memory
        return (weights if weights.is_contiguous() else weights.permute(0, 2, 3, 1)).view(len(weights), -1)
    return weights if weights.dim() == 2 else weights.view(1, -1)


def _times(square: Tensor, matrix: Tensor, axis: int) -> Tensor:
    matrix = matrix.to(square.dtype)
    return matrix @ square.T if axis else square @ matrix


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


OPTIMIZERS = {"adam": Adam, "soap": Soap, "rmsprop": RMSProp}
