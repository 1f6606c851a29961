"""Where a sweep's runs take place. Each engine hands jobs to something that already schedules them."""

from collections.abc import Callable, Generator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from bayes_ucbdqn.common.errors import unknown_name
from bayes_ucbdqn.common.plugins import import_extra
from bayes_ucbdqn.studies.sweeps.job import Job

if TYPE_CHECKING:
    from bayes_ucbdqn.studies.sweeps.study import EngineSettings

_LIBRARIES = {"local": None, "ray": "ray", "slurm": "submitit"}


class Engine(Protocol):
    at_a_time: int  # the most runs

    def __init__(self, jobs: Sequence[Job], workers: int | None, settings: "EngineSettings") -> None:
        """Refuses what the engine cannot do. Starts nothing."""

    def run(self, attend: Callable[[], None]) -> Generator[Job, None, None]:
        """Yields each job as it ends; its folder tells how.

        Calls `attend` while it waits. If that raises, every run saves and stops before the error goes on.
        """


def find_engine(name: str) -> type[Engine]:
    if name not in _LIBRARIES:
        raise unknown_name("engine", name, _LIBRARIES)
    if library := _LIBRARIES[name]:
        import_extra(library, extra=name)
    return getattr(import_module(f"{__name__}.{name}"), f"{name.title()}Engine")
