"""`model.pt`: the weights and all else that acting needs."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bayes_ucbdqn.common.env_spec import EnvSpec
from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.files import DamagedFile, digest, read_file, write_atomically
from bayes_ucbdqn.common.settings import merge, validate
from bayes_ucbdqn.deep.devices import find_device
from bayes_ucbdqn.deep.networks.q_network import QNetwork
from bayes_ucbdqn.runs import migration
from bayes_ucbdqn.runs.agent import TrainedAgent, own_code
from bayes_ucbdqn.runs.config.plan import CODE_SETTINGS, Plan, plan_with_code
from bayes_ucbdqn.runs.config.schema import Config
from bayes_ucbdqn.runs.seeds import keeping_torch_generators
from bayes_ucbdqn.runs.store.folder import FORMAT, RunFolder, require_known_format
from bayes_ucbdqn.runs.store.reading import check_finished_file, require_a_run
from bayes_ucbdqn.runs.store.tensor_files import from_bytes, to_bytes
from bayes_ucbdqn.runs.torch_state import torch_defaults


def _checksum(content: Mapping[str, Any]) -> str:
    weights = content["weights"]
    described = json.dumps({**content, "weights": {name: list(w.shape) for name, w in weights.items()}})
    return digest(described.encode(), *(w.cpu().numpy().tobytes() for w in weights.values()))


def model_content(network: QNetwork, config: Config, frames: int) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "frames": frames,
        "config": config.to_dict(),
        "interface": network.spec.model_dump(mode="json"),
        "weights": network.state_dict(),
    }


def model_bytes(network: QNetwork, config: Config, frames: int) -> bytes:
    content = model_content(network, config, frames)
    return bytes(to_bytes(content | {"checksum": _checksum(content)}))


def save_model(path: Path, network: QNetwork, config: Config, frames: int) -> str:
    """Returns the file's checksum."""
    data = model_bytes(network, config, frames)
    write_atomically(path, data)
    return digest(data)


def read_model(path: Path) -> dict[str, Any]:
    data = read_file(path)
    try:  # a damaged archive fails in many ways
        content = dict(from_bytes(data))
        require_known_format(path, content.get("format"))
        is_intact = content.pop("checksum", None) == _checksum(content)
    except InputError:
        raise
    except Exception as error:
        raise DamagedFile(path, f"is damaged or is not a model ({type(error).__name__})") from error
    if not is_intact:
        raise DamagedFile(path)
    return migration.model(content)


def find_model(run: Path) -> Path:
    """The file that `run` names: itself, or a run folder's latest model."""
    if run.is_file():
        return run
    folder = RunFolder(run)
    require_a_run(folder)
    if folder.manifest.exists() and (manifest := folder.read_manifest()).status == "finished":
        check_finished_file(folder.model, manifest)  # a model that is intact may still be another run's
    return folder.model


def load_model(
    run: Path, given: Mapping[str, Any], needed: Iterable[str] = CODE_SETTINGS
) -> tuple[TrainedAgent, Plan]:
    """The agent in a run folder or a model file. `given` overrides settings and names the user's code."""
    path = find_model(run)
    return agent_from(read_model(path), path, given, needed)


@torch_defaults()
def agent_from(
    content: Mapping[str, Any], path: Path, given: Mapping[str, Any], needed: Iterable[str]
) -> tuple[TrainedAgent, Plan]:
    if "preset" in given:
        raise InputError("a preset only starts a run. Change single settings, such as sticky_actions")
    stored = content["config"] | {"device": "auto", "threads": 0}
    if given.get("env_kwargs") == {}:  # merging could not take any away
        stored["env_kwargs"] = {}
    overrides = {key: value for key, value in given.items() if key not in (*CODE_SETTINGS, "env")}
    config = validate(Config, merge(stored, overrides))
    plan = plan_with_code(config, given, needed)
    with keeping_torch_generators():
        network = plan.network(EnvSpec(**content["interface"]))
    try:
        network.load_state_dict(content["weights"])
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
        raise InputError(f"the weights in {path} do not fit these settings: {reason}") from error
    network.to(find_device(config.device))
    return TrainedAgent(network, plan, content["frames"], path.parent, own_code(given)), plan
