"""The settings that define the agent and how it learns."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from bayes_ucbdqn.common.settings import Count

Probability = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=2**16)]


class AgentSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    heads: int = Field(default=10, ge=1, le=1024, description="B, the number of Q-value heads.")
    kappa: float = Field(
        default=0.85, gt=0, le=1, description="κ: the quantile is the ⌈κB⌉-th smallest of the B heads."
    )
    double: bool = Field(
        default=True, description="The online network picks the next action, and the target one values it."
    )
    mask_probability: float = Field(
        default=1.0, gt=0, le=1, description="`bootstrap-dqn`: the chance that a head learns from a step."
    )
    noise_std: float = Field(
        default=0.1,
        ge=0,
        description="`rlsvi-dqn`: σ of each head's reward noise, in units of the largest reward.",
    )
    std_weight: float = Field(
        default=0.1, description="`ucb-ensemble`: acts on the heads' mean plus this many standard deviations."
    )
    cql_weight: float = Field(default=1.0, ge=0, description="`cql`: α, the weight of its penalty.")
    agent_kwargs: dict[str, Any] = Field(default={}, description="Free settings for an agent of your own.")

    pseudo_targets: Literal["none", "uniform", "novel", "rare"] = Field(
        default="none",
        description="Where the prior's mass goes. `uniform`: any state, by chance. "
        "`novel`: states that are new. `rare`: every state, by its rarity.",
    )
    rare_mass: float = Field(
        default=0.01,
        gt=0,
        le=1,
        description="`rare`: the prior's weight in a step, per unit of novelty. The data's is 1.",
    )
    first_visits_only: bool = Field(
        default=False,
        description="`rare`, `count-dqn`: a state is novel only once in each episode.",
    )
    novelty_key: str = Field(
        default="",
        description="`module:function` from an observation to what is counted: a value, or a list of values.",
    )
    bonus_scale: float = Field(
        default=0.01,
        ge=0,
        description="`count-dqn`, `rnd-dqn`: the bonus per unit of novelty, in units of the largest reward.",
    )
    novelty_decay_rewards: float = Field(
        default=0.0,
        ge=0,
        description="`rare_mass` and `bonus_scale` are divided by √(1 + the rewards found lately / this), "
        "but stay at a tenth. 0: they ignore rewards.",
    )
    novelty_decay_frames: Count = Field(
        default=0,
        ge=0,
        description="`rare_mass` and `bonus_scale` fall along a line that reaches 0 at this frame, but stay "
        "at a tenth. 0: they ignore the frame.",
    )
    pseudo_probability: Probability = Field(
        default=0.01, description="`uniform`: the chance of a pseudo-transition at each step."
    )
    pseudo_value: float = Field(
        default=1.0, description="The pseudo-target. It is optimistic only above the reachable values."
    )
    pseudo_scale: Literal["fixed", "returns"] = Field(
        default="returns",
        description="`returns`: `pseudo_value` multiplies the largest reward or discounted return so far.",
    )
    pseudo_weight: float = Field(
        default=0.1, gt=0, description="Multiplies a pseudo-transition's weight in the loss."
    )
    novel_count: int = Field(
        default=1,
        ge=1,
        le=1000,
        description="`novel`: n₀, the pseudo-transitions for each action of a state.",
    )
    novel_max_share: float = Field(
        default=0.05,
        gt=0,
        le=1,
        description="`novel`: the most of the replay that pseudo-transitions may take.",
    )
    novel_cells: int = Field(
        default=6, ge=1, le=1024, description="`novel`: a key shrinks an image to this many cells a side."
    )
    novel_levels: int = Field(
        default=32, ge=1, le=2**16, description="`novel`: the levels that a key tells apart between 0 and 1."
    )
    prior_scale: float = Field(
        default=0.0, ge=0, description="Adds this multiple of a frozen random network to every head."
    )

    torso: str = Field(
        default="auto",
        description="`nature`, `pooled`, `small`, `grid`, `mlp` or `module:name`. "
        "`auto`: `nature` for images of at least 36 × 36, `grid` for smaller ones, else `mlp`.",
    )
    mlp_units: tuple[Width, ...] = Field(default=(128,), description="The layers of the `mlp` torso.")
    mlp_leak: Probability = Field(
        default=0.0, description="The slope of that torso's ReLUs below zero. Above 0, no unit can die."
    )
    hidden_units: int = Field(
        default=512, ge=0, le=2**16, description="The layer between torso and Q-values; 0 for none."
    )
    head_layout: Literal["linear", "offset", "separate"] = Field(
        default="linear",
        description="`linear`: the heads share that layer. `offset`: they also share a histogram, and add to "
        "its mean. `separate`: each has its own layer, as in the paper.",
    )
    head_gain: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="`linear`, `offset`: scales how far heads start apart, and how fast they can move apart.",
    )
    gap_widening: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="The layers learn the gaps between actions 1 / (1 − this) times as wide as Q gives them.",
    )
    recurrent: bool = Field(
        default=False, description="Gives the agent a memory of the episode, for envs that hide their state."
    )
    dueling: bool = Field(default=False, description="Each head adds a state's value and its advantages.")
    layer_norm: bool = Field(default=False, description="Normalises that layer and the `mlp` torso's.")
    normalize_observations: bool = Field(
        default=False, description="Standardises real vectors with running statistics, saved with the model."
    )
    scale_images: bool = Field(
        default=True, description="Divides an image by the largest value seen. Else uint8 is divided by 255."
    )

    discount: Probability = Field(default=0.99, description="γ, per step.")
    n_step: int = Field(default=1, ge=1, le=1000, description="Rewards summed before a target bootstraps.")
    n_step_lambda: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="λ: the share of returns that go on after each step. Their mean is a λ-return.",
    )
    n_step_tolerance: float = Field(
        default=0.0,
        ge=0,
        description="A return ends before the value lost by its actions, in value scales, exceeds this. "
        "0: returns are never cut.",
    )
    clip_rewards: bool = Field(default=False, description="Learns from rewards clipped to ±1.")
    normalize_rewards: bool = Field(
        default=True, description="Measures how large rewards and returns are, so their unit does not matter."
    )
    life_loss_zeroes_discount: bool = Field(
        default=False, description="Atari: no value is carried across a lost life. The game goes on."
    )
    loss: Literal["huber", "squared", "hl-gauss"] = Field(
        default="squared",
        description="ℓ(x): x², or Huber's, which undervalues rare large rewards. `hl-gauss`: histograms.",
    )
    value_range: tuple[float, float] | tuple[()] = Field(
        default=(), description="A histogram's lowest and highest value. Empty: it follows the values."
    )
    value_bins: int = Field(default=51, ge=2, le=1024, description="The bins of a histogram.")
    self_imitation: bool = Field(
        default=False, description="Also imitates actions that led to a reward. For rare rewards."
    )
    random_shift: int = Field(
        default=0, ge=0, le=64, description="An update moves each image by up to this many pixels."
    )
    optimizer: Literal["adam", "soap", "rmsprop"] = Field(
        default="adam",
        description="`soap` is Adam in a rotated basis. `rmsprop` is centred, with ε inside the root.",
    )
    learning_rate: float = Field(default=6.25e-5, gt=0, description="The optimiser's step size.")
    learning_rate_end_factor: float = Field(
        default=1.0, gt=0, le=1, description="The step size decays linearly to this multiple of itself."
    )
    learning_rate_decay_frames: Count = Field(
        default=1_000_000, ge=1, description="The frame at which that decay ends."
    )
    optimizer_epsilon: float = Field(default=1.5e-4, gt=0, description="The optimiser's ε.")
    weight_decay: float = Field(
        default=0.0, ge=0, description="Each step shrinks the weights by this times the step size."
    )
    batch_size: int = Field(default=32, ge=1, le=2**16, description="Transitions in one update.")
    replay_steps: Count = Field(
        default=1_000_000,
        ge=1,
        le=10**9,
        description="Steps that the replay buffer holds, pseudo-transitions too.",
    )
    recent_share: Probability = Field(
        default=0.0,
        description="The share of each batch, or with priorities of its candidates, that is drawn from the "
        "newest steps alone.",
    )
    recent_steps: Count = Field(default=8_000, ge=1, description="How many steps count as the newest.")
    priority_by: Literal["error", "spread"] = Field(
        default="error",
        description="A step's priority: its TD error, or the spread of its predicted histogram. "
        "An agent whose loss trains no histogram always takes the error.",
    )
    priority_exponent: Probability = Field(
        default=0.0,
        description="Steps are drawn in proportion to this power of their priority. "
        "0: uniformly, as a recurrent agent always does.",
    )
    priority_correction: Probability = Field(
        default=1.0,
        description="`error`: how much of the draw's bias importance weights undo.",
    )
    precision: Literal["float32", "tf32", "bfloat16", "auto"] = Field(
        default="tf32",
        description="The arithmetic of the networks. `tf32` is `float32` except on CUDA. `auto` becomes "
        "`bfloat16` for a run that starts on a CPU with instructions for it, and else `tf32`.",
    )

    learning_starts_frames: Count = Field(default=80_000, ge=0, description="The warm-up, without updates.")
    update_period_frames: Count = Field(default=16, ge=1, description="Frames per update, over all envs.")
    target_period_frames: Count = Field(default=32_000, ge=1, description="Frames between target copies.")
    target_rate: float = Field(
        default=1.0, gt=0, le=1, description="Below 1, a copy moves the target network only this far."
    )
    epsilon_start: Probability = Field(default=1.0, description="ε-greedy's ε during the warm-up.")
    epsilon_end: Probability = Field(default=0.01, description="The ε at which the decay ends.")
    epsilon_decay_frames: Count = Field(
        default=1_000_000, ge=1, description="The length of the linear decay, after the warm-up."
    )
    epsilon_hold_steps: int = Field(
        default=1, ge=1, le=10**6, description="A random action is held for a random time, at most this long."
    )
    retry_actions: bool = Field(
        default=False,
        description="While ε is above 0, each action is tried once in a state that recurs, and √n times in "
        "n visits if its outcomes are random.",
    )

    @property
    def bins_shape(self) -> tuple[int, ...]:
        """What a head gives for each action."""
        return (self.value_bins,) if self.loss == "hl-gauss" else ()
