"""`init_from`: a new run that starts from another's weights."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError, OtherRun
from bayes_ucbdqn.common.files import digest, read_file
from bayes_ucbdqn.common.plugins import is_anonymous, is_reference
from bayes_ucbdqn.envs.observations import require_fit
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.store.folder import Manifest
from bayes_ucbdqn.runs.store.model import find_model, read_model
from bayes_ucbdqn.runs.task import Task

# The weights mean the same only under these settings.
_NETWORK_SETTINGS = (
    "frame_stack",
    "screen_pooling",
    "max_screen_side",
    "torso",
    "mlp_units",
    "mlp_leak",
    "hidden_units",
    "head_layout",
    "head_gain",
    "gap_widening",
    "recurrent",
    "dueling",
    "layer_norm",
    "prior_scale",
    "normalize_observations",
    "normalize_rewards",
    "scale_images",
    "observation_keys",
    "channel_axis",
)
_HISTOGRAM_SETTINGS = ("loss", "value_range", "value_bins")
# Of those, these change what the weights mean and leave their shapes alone.
_SHAPELESS_SETTINGS = ("mlp_leak", "head_gain", "gap_widening", "prior_scale", "channel_axis", "value_range")
_RETURN_SETTINGS = ("env", "env_kwargs", "wrappers", "clip_rewards", "discount")


class WarmStart:
    def __init__(self, run: Path) -> None:
        self.path = find_model(run)
        self._model = read_model(self.path)
        self.weights = self._model["weights"]
        config = self._model["config"]
        has_histograms = config["loss"] == "hl-gauss" or config["head_layout"] == "offset"
        histogram = _HISTOGRAM_SETTINGS if has_histograms else ()
        self._network_settings = {key: config[key] for key in (*_NETWORK_SETTINGS, *histogram)}
        self.origin = {
            "path": str(run.resolve()),
            "frames": self._model["frames"],
            "checksum": _checksum(run),
        }

    def with_its_network(self, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, over the settings that shaped the weights. Another agent keeps its own number of heads."""
        theirs = self._model["config"]
        same_agent = task.plan(given, None).config.agent == theirs["agent"]
        inherited = self._network_settings | ({"heads": theirs["heads"]} if same_agent else {})
        if "torso" not in given and is_reference(theirs["torso"]):
            raise InputError(
                f"a model never imports code, and the torso of {self.path} is your own ({theirs['torso']}). "
                "Name it again: --set torso=MODULE:NAME, or torso=... in Python"
            )
        return inherited | dict(given)

    def fitted_spec(self, spec: EnvSpec) -> EnvSpec:
        """`spec`, with observations read as the weights learnt them. Refuses an env that differs."""
        theirs = EnvSpec(**self._model["interface"])
        try:
            require_fit(theirs.model_copy(update={"masked": spec.masked}), spec)  # masks have no weights
        except InputError as error:
            raise self._misfit(str(error)) from None
        return spec.model_copy(update={"components": theirs.components})

    def require_fit(self, plan: Plan, spec: EnvSpec) -> None:
        """Refuses settings under which the weights have other shapes, or another meaning."""
        with keeping_torch_generators():
            shapes = {name: each.shape for name, each in plan.network(spec).state_dict().items()}
        theirs, ours = self._model["config"], plan.config.to_dict()
        fits = shapes == {name: each.shape for name, each in self.weights.items()}
        if fits:
            suspects = [key for key in _SHAPELESS_SETTINGS if key in self._network_settings]
        else:
            suspects = ["agent", "heads", *_NETWORK_SETTINGS, *_HISTOGRAM_SETTINGS]
        changed = [key for key in suspects if theirs[key] != ours[key]]
        if changed or not fits:
            reasons = (f"{key} is {theirs[key]!r} there, not {ours[key]!r}" for key in changed)
            raise self._misfit("; ".join(reasons) or "the code differs")

    def has_same_returns(self, config: Config) -> bool:
        """Whether the new run plays the env that the weights know. A dataset shows its own scale at once."""
        theirs, ours = self._model["config"], config.to_dict()
        is_named = not any(map(is_anonymous, (config.env, *config.wrappers)))
        return is_named and not config.data and all(theirs[key] == ours[key] for key in _RETURN_SETTINGS)

    def _misfit(self, reason: str) -> InputError:
        return InputError(f"the weights in {self.path} do not fit: {reason}")


def require_same_origin(manifest: Manifest, run: Path) -> None:
    """The same command again resumes, even if the other run has since gone on, moved or been deleted."""
    origin = manifest.init_from or {}
    with suppress(InputError):
        if origin.get("path") == str(run.resolve()) or origin.get("checksum") == _checksum(run):
            return
    raise OtherRun(f"the folder holds a run that did not start from {run}")


def _checksum(run: Path) -> str:
    return digest(read_file(find_model(run)))
