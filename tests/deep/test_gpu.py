"""What only a real GPU can show. `scripts/check-gpu` runs these."""

import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn.deep import AGENTS
from bayes_ucbdqn.runs.store.folder import RunFolder
from tests.deep.test_learning import LEARNS, final_return
from tests.support.envs import Corridor
from tests.support.learners import ALL_ON, RECIPE
from tests.support.logs import tiny_offline, walk
from tests.support.runs import TINY, TINY_ATARI, tiny_run, trainer_for, weights

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def weights_after_training(env, **settings):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        trainer = trainer_for(env, **settings)
        while trainer.updates < 30:  # past the capture, and past several target copies
            trainer.step()
    return {name: each.cpu() for name, each in trainer.network.state_dict().items()}, trainer.envs.stacks


@pytest.mark.parametrize(
    "settings",
    [
        *({"agent": name} for name in AGENTS),
        {"replay_device": "cpu"},
        {"head_layout": "separate", "optimizer": "rmsprop", "prior_scale": 1},
        {"precision": "bfloat16"},
        ALL_ON,
        RECIPE,
        ALL_ON | {"replay_device": "cpu", "torso": "small"},
    ],
    ids=str,
)
def test_graphs_match_eager_updates_and_actions(settings):
    common = TINY_ATARI | {"device": "cuda", "torso": "nature", "epsilon_start": 0.3} | settings
    eager, graphed = (weights_after_training("pong", **common, cuda_graphs=on) for on in (False, True))
    torch.testing.assert_close(graphed, eager, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"replay_device": "cpu", "cuda_graphs": False}),
        ("CartPole-v1", {"replay_device": "cuda", "cuda_graphs": False}),
        ("Taxi-v4", {}),
        ("minigrid:MiniGrid-DoorKey-5x5-v0", {}),
        ("pong", TINY_ATARI),
        ("pong", TINY_ATARI | ALL_ON),
    ],
)
def test_the_gpu_matches_the_cpu(env, settings):
    on_gpu = weights_after_training(env, **{"cuda_graphs": True} | settings | {"device": "cuda"})
    on_cpu = weights_after_training(env, **settings | {"replay_device": "cpu"})
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("agent", ["bayes-lcbdqn", "cql", "bc"])
def test_offline_the_gpu_matches_the_cpu(tmp_path, agent):
    runs = [
        tiny_offline(walk(), tmp_path / each, agent, device=each, cuda_graphs=True)
        for each in ("cuda", "cpu")
    ]
    torch.testing.assert_close(*(each.q_values([0.1] * 4) for each in runs), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(("env", "tiny"), [("pong", TINY_ATARI), ("CartPole-v1", TINY)])
def test_a_deterministic_run_resumes_bit_for_bit(tmp_path, env, tiny, graphs):
    settings = tiny | ALL_ON | {"device": "cuda", "deterministic": True, "cuda_graphs": graphs}
    tiny_run(tmp_path / "whole", env, **settings)
    tiny_run(tmp_path / "halves", env, **settings | {"frames": tiny["frames"] // 2})
    tiny_run(tmp_path / "halves", env, **settings)
    assert weights(tmp_path / "halves") == weights(tmp_path / "whole")


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("settings", [{}, ALL_ON], ids=["plain", "all parts"])
def test_an_update_never_waits_for_the_gpu(settings, graphs):
    trainer = trainer_for("pong", **TINY_ATARI | settings | {"device": "cuda", "cuda_graphs": graphs})
    while trainer.updates < 17:  # past the early checks of the graph
        trainer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.run_due_updates(trainer.frames + 320)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.updates == 27


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_it_learns_with_graphs(tmp_path, precision):
    tiny_run(tmp_path, Corridor, **LEARNS, device="cuda", cuda_graphs=True, precision=precision)
    assert final_return(tmp_path) == 1


def test_a_run_moves_between_gpu_and_cpu(tmp_path):
    for frames, device in ((200, "cuda"), (300, "cpu"), (400, "cuda")):
        tiny_run(tmp_path, frames=frames, device=device, cuda_graphs=True)
    assert [start["frames"] for start in RunFolder(tmp_path).read_manifest().starts] == [0, 200, 300]
    q_values = [bayes_ucbdqn.load(tmp_path, device=device).q_values([0.1] * 4) for device in ("cpu", "cuda")]
    torch.testing.assert_close(*q_values, atol=1e-4, rtol=1e-3)
