import subprocess
import sys
import zipfile
from functools import partial, reduce
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.deep import Agent
from bayes_ucbdqn.deep.networks.memory import Memory
from bayes_ucbdqn.runs import export
from tests.support.games import Sampled, play
from tests.support.runs import TINY_ATARI, tiny_run

VECTOR = spaces.Box(-3, 3, (4,))
MIXED = spaces.Dict(
    {
        "board": spaces.Box(0, 255, (5, 6, 3), np.uint8),
        "state": spaces.Dict({"speed": VECTOR, "cell": spaces.Discrete(4, start=2)}),
        "action_mask": spaces.MultiBinary(5),
    }
)
PRODUCT = spaces.MultiDiscrete([3, 4], start=[1, -1])
CASES = {
    "dict": (partial(Sampled, MIXED, mask_size=5), {"frame_stack": 2, "normalize_observations": True}),
    "first action": (partial(Sampled, VECTOR, spaces.Discrete(5, start=-2), 5), {"agent": "bootstrap-dqn"}),
    "mask by entry": (partial(Sampled, VECTOR, PRODUCT, 7), {"head_layout": "separate", "prior_scale": 1}),
    "mask by combination": (partial(Sampled, VECTOR, PRODUCT, 12), {"agent": "dqn"}),
    "binary": (partial(Sampled, spaces.MultiDiscrete([[3, 2], [4, 5]]), spaces.MultiBinary(3)), {}),
    "tuple": (partial(Sampled, spaces.Tuple([spaces.Discrete(3), VECTOR])), {"frame_stack": 3}),
    "wide": (partial(Sampled, VECTOR), {"mlp_units": [1024], "hidden_units": 1024, "frames": 44}),
    "rainbow": (partial(Sampled, VECTOR), {"agent": "rainbow", "layer_norm": True}),
    "histograms": (partial(Sampled, MIXED, mask_size=5), {"loss": "hl-gauss", "dueling": True}),
    "channels first": (partial(Sampled, spaces.Box(0, 255, (3, 16, 16), np.uint8)), {"frame_stack": 2}),
    "large screen": (partial(Sampled, spaces.Box(0, 255, (101, 130, 3), np.uint8)), {"frame_stack": 2}),
    "taxi": ("Taxi-v4", {}),
    "minigrid": ("minigrid:MiniGrid-Empty-5x5-v0", {"max_episode_frames": 20}),
    "atari": ("breakout", TINY_ATARI | {"frames": 400, "screen_pooling": 2}),
}
RUN_ELSEWHERE = """
import sys, torch
action, q_values = torch.export.load("policy.pt2").module()(torch.tensor([[0.1, 0, -0.1, 0]]))
assert not any(name.startswith("bayes_ucbdqn") for name in sys.modules)
print(action.item(), *q_values.shape)
"""


def feed_for(session, observations, masks):
    def pick(name, observation, mask):
        if name == "action_mask":
            return np.atleast_2d(observation[name])[-1] if mask is None else mask
        keys = [int(key) if key.isdigit() else key for key in name.split(".") if key != "observation"]
        return reduce(lambda value, key: value[key], keys, observation)

    return {
        each.name: np.array(
            [pick(each.name, *pair) for pair in zip(observations, masks, strict=True)],
            each.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32"),
        )
        for each in session.get_inputs()
    }


@pytest.mark.parametrize("case", [pytest.param(c, marks=[pytest.mark.slow] * (c != "dict")) for c in CASES])
def test_both_formats_pick_the_agents_actions_from_raw_observations(tmp_path, case, capfd):
    env, settings = CASES[case]
    agent = tiny_run(tmp_path, env, **{"frames": 100, "precision": "float32"} | settings)
    shaping = {key: settings[key] for key in settings.keys() & {"frame_stack", "preset"}}
    observations, masks, actions = play(bayes_ucbdqn.make_env(env, **shaping), agent, 40)
    for name in ("policy.onnx", "policy.pt2"):
        agent.export(tmp_path / name)
    capfd.readouterr()
    session = onnxruntime.InferenceSession((tmp_path / "policy.onnx").read_bytes())
    assert not capfd.readouterr().err
    program = torch.export.load(tmp_path / "policy.pt2").module()
    for count in (1, 40):
        feed = feed_for(session, observations[:count], masks[:count])
        results = session.run(["action", "q_values"], feed), program(*map(torch.from_numpy, feed.values()))
        for action, q_values in results:
            np.testing.assert_array_equal(action, actions[:count])
            np.testing.assert_allclose(q_values, list(map(agent.q_values, observations[:count])), atol=1e-4)


@pytest.mark.slow
def test_the_command_writes_a_file_that_needs_no_package(cli, tmp_path):
    agent = tiny_run(tmp_path)
    result = cli("export", tmp_path, "--out", tmp_path / "policy.pt2")
    assert "Input observation: float32 (batch, 4)" in result.out
    command = [sys.executable, "-c", RUN_ELSEWHERE]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert output == f"{agent.act([0.1, 0, -0.1, 0])} 1 10 2\n"


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    def moody(q, settings):
        return q.mean(1) if q.sum() > 0 else q.amax(1)

    agent = tiny_run(tmp_path, agent=Agent(act=moody, evaluate=moody), frames=10)
    with pytest.raises(RunError, match="must not branch on values"):
        agent.export(tmp_path / "policy.pt2")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    for name, message in {"a.pt": r"\.onnx or \.pt2", "no/a.pt2": "exists", "a.onnx": r"\[onnx\]"}.items():
        with pytest.raises(InputError, match=message):
            agent.export(tmp_path / name)
    assert not list(tmp_path.glob("*.pt2"))


def default_run(out, *env_spaces, **settings):
    env = partial(Sampled, *env_spaces)
    return bayes_ucbdqn.train(env, out=out, frames=8, final_eval_episodes=1, progress=False, **settings)


def test_a_loaded_file_gives_no_gradients_and_refuses_unequal_batches(tmp_path):
    agent = default_run(tmp_path, VECTOR, recurrent=True)
    agent.export(tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module().requires_grad_()  # as torch 2.9 loads it
    outputs = policy(torch.zeros(2, 4), torch.zeros(2), torch.zeros(2, Memory.size + 1))
    assert [each.requires_grad for each in outputs] == [False, False, False]
    with pytest.raises((RuntimeError, AssertionError), match=r"Expected input|Guard failed"):
        policy(torch.zeros(2, 4), torch.zeros(1), torch.zeros(2, Memory.size + 1))


def test_a_long_vector_with_a_constant_entry_and_the_check_that_would_catch_it(tmp_path, monkeypatch):
    low, high = np.zeros(8_193, np.float32), np.ones(8_193, np.float32)
    low[-1] = high[-1] = 0.5
    agent = default_run(tmp_path, spaces.Box(low, high), replay_steps=300)
    agent.network.normalizer.mean[-1], agent.network.normalizer.variance[-1] = 0.5, 0  # as training ends
    agent.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    [q_values] = session.run(["q_values"], {"observation": high[None]})
    np.testing.assert_allclose(q_values[0], agent.q_values(high), atol=1e-2, equal_nan=False)

    convert = torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **kw: convert(*args, **kw | {"optimize": True}))
    with pytest.raises(RunError, match="off the agent's"):
        agent.export(tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()


def test_any_keys_give_a_file_that_loads_and_holds_no_paths(tmp_path):
    keys = ["", "a.b", "action", "observation.action", "linear", "cat", "val_0", "env_actions", "größe 1"]
    space = spaces.Dict({key: spaces.Box(0, 1, (1,)) for key in keys} | {"a": spaces.Dict(b=VECTOR)})
    agent = default_run(tmp_path, space, spaces.Dict(turn=spaces.Discrete(3), push=PRODUCT))
    for name in ("policy.onnx", "policy.pt2"):
        agent.export(tmp_path / name)
    names = {each.name for each in onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()}
    assert len(names) == 10 and names > {"a.b", "linear", "cat", "val_0", "env_actions", "größe 1"}
    model = onnx.load(tmp_path / "policy.onnx")
    onnx.checker.check_model(model)
    assert {each.domain: each.version for each in model.opset_import}[""] == 20
    with zipfile.ZipFile(tmp_path / "policy.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist())) + model.SerializeToString()
    for folder in (Path(bayes_ucbdqn.__file__).parent, Path(torch.__file__).parent, tmp_path):
        assert str(folder).encode() not in content


def test_an_export_that_picks_other_actions_is_not_written(tmp_path, monkeypatch):
    agent = default_run(tmp_path, VECTOR)
    monkeypatch.setattr(export, "best_actions", lambda view, q, *_: q.argmin(dim=2))
    with pytest.raises(RunError, match="picks other actions"):
        agent.export(tmp_path / "policy.pt2")
    assert not (tmp_path / "policy.pt2").exists()
