"""Views: how an agent reads its B heads.

A view maps Q-values (N, B, A) either to one score per action, (N, A), or to one per head and action,
(N, B, A). The same view serves as an action selector and as the value that targets bootstrap from.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bayes_ucbdqn.bootstrap import quantile_rank
from bayes_ucbdqn.common.errors import RunError
from bayes_ucbdqn.common.plugins import reference_to
from bayes_ucbdqn.deep.settings import AgentSettings

View = Callable[[Tensor, AgentSettings], Tensor]

_TINY = 1e-30


def quantile(q: Tensor, settings: AgentSettings) -> Tensor:
    """U(s, a): the ⌈κB⌉-th smallest head, for each action apart."""
    heads = q.shape[1]
    rank = quantile_rank(settings.kappa, heads)
    from_the_top = heads + 1 - rank  # counting from the nearer end is faster
    return q.topk(min(rank, from_the_top), dim=1, largest=from_the_top <= rank).values[:, -1]


def mean(q: Tensor, settings: AgentSettings) -> Tensor:
    return q.mean(dim=1)


def mean_plus_std(q: Tensor, settings: AgentSettings) -> Tensor:
    """The upper confidence bound of Chen et al. (2017)."""
    return q.mean(dim=1) + settings.std_weight * q.std(dim=1, correction=0)


def vote(q: Tensor, settings: AgentSettings) -> Tensor:
    """How many heads prefer each action. The heads' mean breaks ties, adding less than a vote."""
    preferred = q.argmax(dim=2, keepdim=True) == torch.arange(q.shape[2], device=q.device)
    above = q.mean(dim=1) - q.mean(dim=1).amin(dim=1, keepdim=True)
    return preferred.sum(dim=1) + above / (2 * above.amax(dim=1, keepdim=True)).clamp_min(_TINY)


def each_head(q: Tensor, settings: AgentSettings) -> Tensor:
    """Every head for itself: its own target, and in acting one head per env and episode."""
    return q


def per_head(view: View, q: Tensor, settings: AgentSettings) -> Tensor:
    """Any view as (N, B, A), or (N, 1, A) if the heads share it."""
    scores = view(q, settings)
    batch, heads, actions = q.shape
    found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
    if found not in ((batch, actions), (batch, heads, actions), (batch, 1, actions)):
        raise RunError(
            f"the view {reference_to(view)} returned {found}. It must return a tensor of "
            f"(batch, actions) = {batch, actions} or (batch, heads, actions) = {batch, heads, actions}"
        )
    return scores if scores.dim() == 3 else scores.unsqueeze(1)


def legal_scores(view: View, q: Tensor, illegal: Tensor | None, settings: AgentSettings) -> Tensor:
    """`per_head`, with −∞ for the actions that `illegal` (N, A) rules out."""
    if illegal is None:
        return per_head(view, q, settings)
    illegal = illegal.unsqueeze(1)
    # No head may vote for a forbidden action, and a view's arithmetic needs finite values.
    lowered = torch.where(illegal, -2 * q.abs().amax(dim=2, keepdim=True) - _TINY, q)
    return per_head(view, lowered, settings).masked_fill(illegal, -torch.inf)


def best_actions(view: View, q: Tensor, illegal: Tensor | None, settings: AgentSettings) -> Tensor:
    """The legal action with the highest score: (N, B), or (N, 1) if the heads share the view."""
    return legal_scores(view, q, illegal, settings).argmax(dim=2)


def require_defined(view: View, q: Tensor, scores: Tensor) -> None:
    """An argmax takes NaN for the largest. If Q itself is NaN, the run reports that it has diverged."""
    if np.isnan(scores.cpu().numpy()).any() and q.isfinite().all():
        raise RunError(f"the view {reference_to(view)} returned NaN for finite Q-values")
