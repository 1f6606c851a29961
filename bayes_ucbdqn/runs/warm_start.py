"""`init_from`: a new run that starts from another's weights."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import digest, read_file
from bayes_ucbdqn.common.plugins import is_reference
from bayes_ucbdqn.runs.config.plan import Plan
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.store.folder import Manifest
from bayes_ucbdqn.runs.store.model import find_model, read_model
from bayes_ucbdqn.runs.task import Task

# The weights mean the same only under these settings.
_NETWORK_SETTINGS = (
    "frame_stack",
    "screen_pooling",
    "torso",
    "mlp_units",
    "mlp_leak",
    "hidden_units",
    "head_layout",
    "dueling",
    "layer_norm",
    "prior_scale",
    "normalize_observations",
    "observation_keys",
    "channel_axis",
)
_HISTOGRAM_SETTINGS = ("loss", "value_range", "value_bins")


class WarmStart:
    def __init__(self, run: Path) -> None:
        self.path = find_model(run)
        self._model = read_model(self.path)
        self.weights = self._model["weights"]
        self.origin = {
            "path": str(run.resolve()),
            "frames": self._model["frames"],
            "checksum": _checksum(run),
        }

    def with_its_network(self, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, over the settings that shaped the weights. Another agent keeps its own number of heads."""
        theirs = self._model["config"]
        same_agent = task.plan(given, None).config.agent == theirs["agent"]
        histogram = _HISTOGRAM_SETTINGS if theirs["loss"] == "hl-gauss" else ()
        inherited = {key: theirs[key] for key in (*_NETWORK_SETTINGS, *histogram, *["heads"] * same_agent)}
        if "torso" not in given and is_reference(theirs["torso"]):
            raise InputError(
                f"a model never imports code, and the torso of {self.path} is your own ({theirs['torso']}). "
                "Name it again: --set torso=MODULE:NAME, or torso=... in Python"
            )
        return inherited | dict(given)

    def require_fit(self, plan: Plan, spec: EnvSpec) -> None:
        with keeping_torch_generators():
            ours = {name: each.shape for name, each in plan.network(spec).state_dict().items()}
        if ours == {name: each.shape for name, each in self.weights.items()}:
            return
        theirs, config = self._model["config"], plan.config.to_dict()
        reasons = [
            f"{key} is {theirs[key]!r} there, not {config[key]!r}"
            for key in ("agent", "heads", *_NETWORK_SETTINGS, *_HISTOGRAM_SETTINGS)
            if theirs[key] != config[key]
        ]
        if (before := EnvSpec(**self._model["interface"])) != spec:
            had, has = before.in_words(), spec.in_words()
            reasons.append(f"its env had other observations or actions ({had}) than this one ({has})")
        raise InputError(f"the weights in {self.path} do not fit: {'; '.join(reasons) or 'the code differs'}")


def require_same_origin(manifest: Manifest, run: Path) -> None:
    """The same command again resumes, even if the other run has since gone on, moved or been deleted."""
    origin = manifest.init_from or {}
    with suppress(InputError):
        if origin.get("path") == str(run.resolve()) or origin.get("checksum") == _checksum(run):
            return
    raise InputError(
        f"the folder holds a run that did not start from {run}. Choose another folder, or overwrite it"
    )


def _checksum(run: Path) -> str:
    return digest(read_file(find_model(run)))
