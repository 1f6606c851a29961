"""The equations of an update, each a pure function. N is the batch, B the heads, A the actions."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bayes_ucbdqn.common.errors import InputError

_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "huber": lambda errors: functional.huber_loss(errors, torch.zeros_like(errors), reduction="none"),
    "squared": lambda errors: errors * errors,
}


def n_step_return(*, rewards: Tensor, discounts: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
    """r₀ + γ₀ r₁ + γ₀ γ₁ r₂ + …, and the discount γ₀ γ₁ … that is left for the state after it.

    Each argument is (N, n), for n successive steps. Those that do not exist come last. Returns (N, 1) each.
    """
    reach = torch.where(exists, discounts, 1.0).cumprod(dim=1)
    later = (reach[:, :-1] * rewards[:, 1:] * exists[:, 1:]).sum(dim=1, keepdim=True)
    return rewards[:, :1] + later, reach[:, -1:]


def legal_means(*, q: Tensor, illegal: Tensor | None) -> Tensor:
    """The heads' mean (N, A) of q (N, B, A), and −∞ for illegal actions."""
    return q.mean(dim=1) if illegal is None else q.mean(dim=1).masked_fill(illegal, -torch.inf)


def action_gaps(*, q: Tensor, taken: Tensor, illegal: Tensor | None) -> Tensor:
    """max_a Q(s, a) − Q(s, a_taken) for the heads' mean: (N,), from q (N, B, A) and taken (N, B)."""
    return (legal_means(q=q, illegal=illegal).amax(dim=1) - taken.mean(dim=1)).clamp_min(0)


def on_policy(*, gaps: Tensor, tolerance: float) -> Tensor:
    """Which of n successive steps (N, n) a return may use, and fall at most `tolerance` short of the best.

    The first action is the one being valued, so its gap does not count.
    """
    return functional.pad(gaps[:, 1:].cumsum(dim=1), (1, 0)) <= tolerance


def lambda_horizons(*, count: int, steps: int, decay: float, device: torch.device) -> Tensor:
    """Which of its `steps` each of `count` returns may use: a share λᵏ of them reach step k.

    So a batch's mean target is the λ-return, for the cost of one. The golden ratio mixes the lengths evenly.
    """
    places = ((torch.arange(count, device=device) + 0.5) * (math.sqrt(5) - 1) / 2).frac()
    return places.unsqueeze(1) < decay ** torch.arange(steps, device=device)


def td_target(*, reward: Tensor, discount: Tensor, picks: Tensor, values: Tensor) -> Tensor:
    """y = r + γ · values(s′, argmax_a picks(s′, a)).

    reward, discount: (N, B or 1), the latter zero after termination; picks, values: (N, B or 1, A).
    """
    best = picks.argmax(dim=2, keepdim=True)
    return reward + discount * values.gather(2, best).squeeze(2)


def with_prior(*, target: Tensor, pseudo_target: Tensor, weight: Tensor) -> Tensor:
    """(y + w · y₀) / (1 + w): the weighted mean of a target and the pseudo-target.

    target: (N, B or 1); pseudo_target: (); weight: (N, B).
    """
    return (target + weight * pseudo_target) / (1 + weight)


def weighted_loss(*, errors: Tensor, weights: Tensor, loss: str) -> Tensor:
    """The batch mean of Σ_b z_b ℓ(Q_b(s, a) − y). errors: (N, B); weights: (N, B or 1)."""
    if (pointwise := _LOSSES.get(loss)) is None:
        raise InputError(f"this agent needs loss = {' or '.join(map(repr, _LOSSES))}, not {loss!r}")
    return (weights * pointwise(errors)).sum() / len(errors)


def narrowing(*, outputs: Tensor, share: float, widest: Tensor | float) -> Tensor:
    """What raises each action's outputs (N, B, A) by a share of their mean's gap to the best: (N, 1, A).

    The outputs then have to learn wider gaps than Q has, as in advantage learning (Baird 1999). Their errors
    less often decide between two actions, and Q itself keeps its meaning.
    """
    means = outputs.detach().mean(dim=1, keepdim=True)
    return share * (means.amax(dim=2, keepdim=True) - means).clamp_max(widest)


def dueling(outputs: Tensor) -> Tensor:
    """Q = V + A − mean A, from outputs (N, B, 1 + A, ...) that begin with V."""
    value, advantages = outputs[:, :, :1], outputs[:, :, 1:]
    return advantages + (value - advantages.mean(dim=2, keepdim=True))


def gaussian_histogram(*, target: Tensor, edges: Tensor, sigma: float) -> Tensor:
    """The mass of N(target, σ²) between each pair of edges, scaled to sum to 1.

    target: (N, B or 1), within the edges (K + 1,). Returns (N, B or 1, K).
    """
    cumulative = torch.erf((edges - target.unsqueeze(2)) / (sigma * math.sqrt(2)))
    return cumulative.diff(dim=2) / (cumulative[:, :, -1:] - cumulative[:, :, :1])
