import os
import resource
from types import SimpleNamespace

import psutil
import pytest
import torch
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn import InputError, RunError
from bayes_ucbdqn.common import machine
from bayes_ucbdqn.deep.trainer import OnlineTrainer
from bayes_ucbdqn.envs.source import find_env
from bayes_ucbdqn.runs import resources
from bayes_ucbdqn.runs.config.plan import new_plan
from bayes_ucbdqn.runs.resources import choose_device
from bayes_ucbdqn.runs.store.lock import is_held
from bayes_ucbdqn.runs.torch_state import torch_configured
from tests.support.games import Sampled
from tests.support.runs import TINY, exit_code, new_process, tiny_run

GB = 10**9
CFS = "cpu,cpuacct/cpu.cfs_"
VECTOR = spaces.Box(-1, 1, (4,))


def refusals_under_a_ulimit(out):
    """One allocation of what is asked for would fail, and so would the test."""
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GB, resource.RLIM_INFINITY))
    for env, settings, message in [
        (lambda: Sampled(spaces.Discrete(10**9)), {"frame_stack": 64}, "needs at least .* spaces smaller"),
        (lambda: Sampled(VECTOR, spaces.Discrete(10**9)), {}, "out of memory.* spaces smaller"),
        ("CartPole-v1", {"hidden_units": 60_000, "mlp_units": [8000]}, "Lower heads, hidden_units"),
        ("CartPole-v1", {"replay_steps": 10**9, "frame_stack": 64}, "a replay buffer of 1,000,000,000"),
    ]:
        with pytest.raises(InputError, match=message):
            tiny_run(out, env, **settings)
    assert not out.exists()
    tiny_run(out, frames=50)


def test_what_does_not_fit_is_refused_before_anything_is_written(tmp_path):
    assert exit_code(new_process(refusals_under_a_ulimit, tmp_path / "run")) == 0


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_cgroups_room_is_its_limit_less_what_it_cannot_give_up(
    tmp_path, monkeypatch, line, folder, limit, usage, prefix
):
    (tmp_path / folder / "step").mkdir(parents=True)
    stat = f"anon 600\n{prefix}active_file 100\n{prefix}inactive_file 200\n"
    for name, text in {
        limit: "1000\n",
        usage: "900\n",
        "memory.stat": stat,
        f"step/{limit}": "max\n",
    }.items():
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "membership").write_text(f"3:cpu:/\n{line}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert machine.available_memory() == 400


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1", {f"{CFS}quota_us": "300000", f"{CFS}period_us": "100000"}, 3),
        ("3:cpu,cpuacct:/", {f"{CFS}quota_us": "-1", f"{CFS}period_us": "100000"}, 64),
    ],
)
def test_a_cgroups_cpu_quota_limits_the_cores(tmp_path, monkeypatch, line, files, cores):
    for name, text in (files | {"membership": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.usable_cores() == cores


def test_running_out_of_memory_all_the_same_is_a_plain_error(tmp_path, monkeypatch):
    monkeypatch.setattr(OnlineTrainer, "step", lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunError, match="out of memory"):
        tiny_run(tmp_path)


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (lambda shape: torch.nn.Linear(7, 3), "fails on inputs"),
        (lambda shape: torch.nn.LSTM(4, 3), "fails on inputs"),
        (lambda shape: "mlp", "fails on inputs"),
        ("small", "fails on inputs"),
    ],
)
def test_a_torso_that_does_not_fit_its_input_is_named(tmp_path, torso, message):
    with pytest.raises(InputError, match=f"the torso .*{message}"):
        tiny_run(tmp_path, torso=torso)


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


def test_a_gpu_that_torch_cannot_use_is_reported_with_the_remedy(unusable_gpu, capsys):
    assert choose_device("auto").type == "cpu"
    assert "Install a torch for the CUDA version" in capsys.readouterr().err
    with pytest.raises(InputError, match="not available"):
        choose_device("cuda")


def test_nothing_is_said_of_a_gpu_that_the_user_does_not_want(unusable_gpu, monkeypatch, capsys):
    choose_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_device("auto")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("deterministic", [True, False])
def test_deterministic_sets_torchs_switches_for_the_run_alone(monkeypatch, deterministic):
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.no_grad())  # any context will do
    monkeypatch.setattr(os, "environ", {})

    def switches():
        cudnn = torch.backends.cudnn
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.benchmark

    before = switches()
    with torch_configured(torch.device("cuda"), 1, "float32", deterministic):
        assert switches() == (deterministic, deterministic, not deterministic)
        assert ("CUBLAS_WORKSPACE_CONFIG" in os.environ) == deterministic
    assert switches() == before


@pytest.mark.parametrize(
    ("variable", "setting", "threads"), [("", 0, 16), ("0", 0, 16), ("3", 0, 3), ("99", 0, 64), ("3", 5, 5)]
)
def test_the_threads_follow_the_setting_and_else_the_environment(monkeypatch, variable, setting, threads):
    monkeypatch.setattr(resources, "usable_cores", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    config, screens = SimpleNamespace(threads=setting), SimpleNamespace(has_screens=True)
    assert resources.choose_threads(config, screens) == threads


def test_by_default_the_machines_cores_reach_the_emulators_and_not_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    seen, short = set(), {"frames": 64, "max_episode_frames": 40, "final_eval_episodes": 1, "num_envs": 2}
    bayes_ucbdqn.train(
        "pong", preset="quick", out=tmp_path, callback=lambda _: seen.add(torch.get_num_threads()), **short
    )
    assert seen == {1}


def test_runs_that_share_a_gpu_keep_their_replays_on_it_while_they_fit(tmp_path, monkeypatch):
    env, free, empty = find_env("CartPole-v1"), [0], torch.empty
    plan = new_plan(env, TINY | {"replay_steps": 10**7})
    spec = env.probe(plan.config)[0]
    free[0] = 4 * 2 * GB + 2.5 * plan.replay_shape(spec).nbytes  # each run keeps 2 GB for its updates

    def allocate(size, *others, device=None, **options):
        if str(device) != "cuda":
            return empty(size, *others, device=device, **options)
        assert is_held(tmp_path / "lock")
        free[0] -= size

    monkeypatch.setattr(resources, "choose_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: free)
    monkeypatch.setattr(torch, "empty", allocate)
    claims = [
        resources.claim_resources(plan, spec, resources.SharedGpu(4, tmp_path / "lock")) for _ in range(4)
    ]
    assert [each.replay_device.type for each in claims] == ["cuda", "cuda", "cpu", "cpu"]
