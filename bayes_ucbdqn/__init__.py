"""Exploration by the Bayesian bootstrap: Bayes-UCBDQN, Bayes-UCBVI and their baselines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayes_ucbdqn.common.errors import InputError, RunError

if TYPE_CHECKING:
    from bayes_ucbdqn.offline.api import train_offline
    from bayes_ucbdqn.offline.estimate import ValueEstimate, estimate_value
    from bayes_ucbdqn.runs.api import evaluate, load, make_env, train
    from bayes_ucbdqn.runs.evaluation.scores import human_normalized
    from bayes_ucbdqn.runs.store.reading import read_run
    from bayes_ucbdqn.studies.reports.api import report

__all__ = [
    "InputError",
    "RunError",
    "ValueEstimate",
    "estimate_value",
    "evaluate",
    "human_normalized",
    "load",
    "make_env",
    "read_run",
    "report",
    "train",
    "train_offline",
]

# Imported on first use, so that `--help`, reading results and the tabular half never pay for torch.
_MODULES = {
    **dict.fromkeys(["evaluate", "load", "make_env", "train"], "runs.api"),
    **dict.fromkeys(["ValueEstimate", "estimate_value"], "offline.estimate"),
    "human_normalized": "runs.evaluation.scores",
    "read_run": "runs.store.reading",
    "report": "studies.reports.api",
    "train_offline": "offline.api",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})  # for completion in a notebook
