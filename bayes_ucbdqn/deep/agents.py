"""The agents. All share one network, one replay and one update, and differ only in this table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_ucbdqn.common.errors import InputError, unknown_name
from bayes_ucbdqn.common.plugins import import_object, is_reference, reference_to
from bayes_ucbdqn.deep.bonuses import CountBonus, Distillation
from bayes_ucbdqn.deep.losses import Cloning, Conservative, Loss
from bayes_ucbdqn.deep.networks.heads import Head
from bayes_ucbdqn.deep.noise import Noise
from bayes_ucbdqn.deep.part import Part
from bayes_ucbdqn.deep.pessimism import AdvantageLoss, PessimisticPrior
from bayes_ucbdqn.deep.priors import Prior
from bayes_ucbdqn.deep.samplers import Sampler
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.deep.views import View, each_head, mean, mean_plus_std, quantile, vote

# Random numbers (steps, heads), drawn once when a step is stored.
Draw = Callable[[np.random.Generator, tuple[int, int], AgentSettings], np.ndarray]


def exponential(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    """z ~ Exp(1): the weights of Rubin's Bayesian bootstrap, not normalised."""
    return rng.standard_exponential(shape)


def bernoulli(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    """1 with `mask_probability`, else 0: the masks of Bootstrap DQN."""
    return rng.random(shape) < settings.mask_probability


def gaussian(rng: np.random.Generator, shape: tuple[int, int], settings: AgentSettings) -> np.ndarray:
    """N(0, `noise_std`²): the reward noise of RLSVI."""
    return rng.normal(0, settings.noise_std, shape)


@dataclass(frozen=True, kw_only=True)
class Agent:
    """An exploration method, as a choice of parts. Where it names none, the settings choose."""

    act: View  # training takes the action with the highest score
    target: View = each_head  # what the next state is worth
    evaluate: View = mean  # like `act`, in evaluation
    weights: Draw | None = None  # each head's weight on a transition in the loss
    reward_noise: Draw | None = None  # added to each head's target, in units of the largest reward
    head: Head | None = None
    loss: type[Loss] | None = None
    sampler: type[Sampler] | None = None
    prior: type[Prior] | None = None
    noise: type[Noise] | None = None
    extras: Sequence[type[Part]] = ()  # further parts, such as a loss term or an intrinsic reward
    defaults: Mapping[str, Any] = field(default_factory=dict)  # presets, files and flags override these
    tuned_as: str = ""  # the built-in agent whose tuning it gets in presets

    def __post_init__(self) -> None:
        if not isinstance(self.extras, Sequence):
            raise InputError(f"an agent's extras are a list of classes, not {self.extras!r:.60}")
        roles = {"loss": Loss, "sampler": Sampler, "prior": Prior, "noise": Noise}
        named = [(role, getattr(self, role) or base, base) for role, base in roles.items()]
        for role, part, base in named + [("extra", extra, Part) for extra in self.extras]:
            if not (isinstance(part, type) and issubclass(part, base)):
                raise InputError(
                    f"an agent's {role} must be a subclass of bayes_ucbdqn.deep.{base.__name__}, "
                    f"not {part!r:.60}"
                )


_TABLE = {
    "bayes-ucbdqn": Agent(
        act=quantile,
        target=quantile,
        evaluate=quantile,
        weights=exponential,
        defaults={"pseudo_targets": "novel"},
    ),
    "bootstrap-dqn": Agent(act=each_head, evaluate=vote, weights=bernoulli),
    "rlsvi-dqn": Agent(act=each_head, evaluate=vote, reward_noise=gaussian),
    "ucb-ensemble": Agent(act=mean_plus_std, evaluate=vote),
    "rainbow": Agent(
        act=mean,
        defaults={"heads": 1, "dueling": True, "loss": "hl-gauss", "priority_exponent": 0.5, "n_step": 3},
    ),
    "rnd-dqn": Agent(act=mean, extras=(Distillation,), defaults={"heads": 1}),
    "count-dqn": Agent(act=mean, extras=(CountBonus,), defaults={"heads": 1}),
    "double-dqn": Agent(act=mean, defaults={"heads": 1}),
    "dqn": Agent(act=mean, defaults={"heads": 1, "double": False}),
    "bayes-lcbdqn": Agent(
        act=quantile,
        target=quantile,
        evaluate=quantile,
        weights=exponential,
        loss=AdvantageLoss,
        prior=PessimisticPrior,
        defaults={"kappa": 0.15},
    ),
    "cql": Agent(act=mean, loss=Conservative, defaults={"heads": 1}),
    "bc": Agent(act=mean, loss=Cloning, defaults={"heads": 1, "normalize_rewards": False}),
}
AGENTS = {name: replace(agent, tuned_as=name) for name, agent in _TABLE.items()}


def name_of(agent: Agent) -> str:
    """What a run calls an agent that it was handed as an object: a built-in name, or its parts."""
    for name, built_in in AGENTS.items():
        if agent is built_in:
            return name
    roles = [*vars(agent).items(), *(("extra", extra) for extra in agent.extras)]
    parts = (f"{role}={reference_to(part)}" for role, part in roles if callable(part))
    return f"{' '.join(parts)} <Agent>"


def find_agent(name: str) -> Agent:
    """A built-in agent, or the user's own as `module:name`."""
    if not is_reference(name):
        if name not in AGENTS:
            raise unknown_name("agent", name, AGENTS)
        return AGENTS[name]
    agent = import_object(name)
    if not isinstance(agent, Agent):
        raise InputError(f"{name} is a {type(agent).__name__}, not a bayes_ucbdqn.deep.Agent")
    return agent
