"""Every setting of a run."""

from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from bayes_ucbdqn.common.settings import Count
from bayes_ucbdqn.deep.settings import AgentSettings, Probability
from bayes_ucbdqn.envs.settings import CodeName, EnvSettings, listed


class Config(AgentSettings, EnvSettings, frozen=True):
    env: str = Field(description="The game or env. The command's ENV sets it.")
    data: str = Field(
        default="", description="An offline run's dataset, `NAME#CHECKSUM`. The command's DATA sets it."
    )
    center_rewards: bool = Field(
        default=False,
        description="Offline: subtracts the mean reward if the dataset's episodes have one length or no end.",
    )
    agent: str = Field(description="A built-in agent, or `module:name`.")
    preset: str = Field(description="The preset that filled in the other settings.")
    seed: int = Field(default=0, ge=0, lt=2**63, description="Every random stream derives from it.")
    frames: Count = Field(
        default=200_000_000, ge=1, lt=2**63, description="The run's length, rounded up to a step of all envs."
    )
    stop_when_solved: bool = Field(
        default=False, description="Deep Sea: ends the run once it is solved, or can no longer be in time."
    )
    num_envs: int = Field(default=8, ge=1, le=1024, description="Envs that are stepped together.")

    eval_period_frames: Count = Field(
        default=1_000_000, ge=0, description="Frames between evaluations; 0 for the final one alone."
    )
    eval_episodes: Count = Field(default=10, ge=1, le=10**6, description="Episodes in a periodic evaluation.")
    final_eval_episodes: Count = Field(
        default=10, ge=1, le=10**6, description="Episodes in the evaluation that ends the run."
    )
    eval_epsilon: Probability = Field(default=0.001, description="ε-greedy's ε in evaluation.")
    eval_policy: Literal["agent", "mean", "vote", "quantile"] = Field(
        default="agent", description="How evaluation reads the heads. `agent`: in the agent's own way."
    )

    log_period_frames: Count = Field(default=20_000, ge=1, description="Frames between TensorBoard points.")
    checkpoint_period_seconds: float = Field(default=300.0, gt=0, description="Training time between saves.")
    keep_models: bool = Field(default=False, description="Keeps every evaluation's weights in `models/`.")
    keep_best: bool = Field(default=False, description="Keeps the best evaluation's weights in `best.pt`.")
    keep_replay: bool = Field(
        default=True, description="Keeps a finished run's replay on disk, so that it can be extended."
    )
    callbacks: Annotated[tuple[CodeName, ...], BeforeValidator(listed)] = Field(
        default=(), description="Each `module:function` is called with every event of the run."
    )
    trackers: Annotated[tuple[Literal["wandb", "mlflow"], ...], BeforeValidator(listed)] = Field(
        default=(), description="Also logs to these: `wandb`, `mlflow`."
    )

    device: str = Field(default="auto", description="`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")
    threads: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="CPU threads. 0: one for torch, and for Atari's emulators all cores up to 16.",
    )
    replay_device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Where the replay lives. `auto`: on the CUDA device if it fits."
    )
    cpu_graphs: bool | Literal["auto"] = Field(
        default="auto",
        description="On a CPU, records updates and acting once and replays them without Python. "
        "`auto`: unless they run code that you have written or edited.",
    )
    cuda_graphs: bool | Literal["auto"] = Field(default="auto", description="The same on CUDA.")
    deterministic: bool = Field(
        default=False, description="On a GPU, uses only algorithms that repeat exactly, which may be slower."
    )

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.head_layout == "separate" and not self.hidden_units:
            raise ValueError("head_layout = 'separate' needs hidden_units above 0")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range is [lowest, highest]")
        if self.recurrent and self.batch_size < (least := 2 * (self.n_step + 1)):
            raise ValueError(f"a recurrent agent needs a batch_size of at least 2 × (n_step + 1) = {least}")
        if self.replay_steps < self.least_replay_steps:
            raise ValueError(
                f"replay_steps must be at least num_envs × (n_step + 1) = {self.least_replay_steps}"
            )
        try:
            self.to_toml()
        except (TypeError, ValueError) as error:
            raise ValueError(f"env_kwargs and agent_kwargs take only what TOML can hold: {error}") from None
        return self

    @property
    def least_replay_steps(self) -> int:
        return self.num_envs * (self.n_step + 1)

    @property
    def has_one_env_at_a_time(self) -> bool:
        """Then the final evaluation follows training in a single env, which suits a unique simulator."""
        return self.num_envs == 1 and self.eval_period_frames == 0

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_toml(self) -> str:
        values = self.to_dict()
        leading = {key: values[key] for key in ("env", "agent", "preset", "seed", "frames")}
        return tomli_w.dumps(leading | values)
