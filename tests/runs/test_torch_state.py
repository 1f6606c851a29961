"""What the caller has set in torch changes no result, and is as they left it afterwards."""

import contextlib

import numpy as np
import pytest
import torch

import bayes_ucbdqn
from bayes_ucbdqn.runs.torch_state import torch_configured
from tests.support.runs import assert_same_run, exit_code, new_process

BACKENDS = torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv
STATE = [0.1, 0, -0.1, 0]


def train(out, **options):
    settings = {"frames": 96, "learning_starts_frames": 32, "final_eval_episodes": 2, "device": "cpu"}
    settings["num_envs"] = 2  # so that episodes end
    return bayes_ucbdqn.train("CartPole-v1", out=out, progress=False, **settings, **options)


def switches():
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    precisions = [each.fp32_precision for each in (BACKENDS, *OPERATIONS)]
    return modes, torch.get_default_dtype(), torch.get_default_device(), precisions


def work_with_everything_switched(folder):
    usual = train(folder / "usual")
    expected = usual.q_values(STATE), bayes_ucbdqn.evaluate(usual)
    BACKENDS.fp32_precision, BACKENDS.cudnn.conv.fp32_precision = "tf32", "ieee"
    BACKENDS.mkldnn.matmul.fp32_precision = "bf16"
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")  # stands in for a GPU
    with torch.inference_mode(), torch.autocast("cpu"):
        before = switches()
        train(folder / "switched", callback=lambda event: torch.set_grad_enabled(False))
        agent = bayes_ucbdqn.load(folder / "switched")
        np.testing.assert_allclose(agent.q_values(STATE), expected[0], atol=0.05)  # it may use bfloat16
        assert (agent.act(STATE, mask=[0, 1]), bayes_ucbdqn.evaluate(agent)) == (1, expected[1])
        agent.export(folder / "policy.pt2")
        assert switches() == before


def test_training_acting_and_exporting_under_the_callers_switches(tmp_path):
    assert exit_code(new_process(work_with_everything_switched, tmp_path)) == 0
    assert_same_run(tmp_path / "switched", tmp_path / "usual")


def configure_a_gpu_run(flag):
    torch.cuda.device = lambda _: contextlib.nullcontext()
    BACKENDS.fp32_precision = flag
    before = switches()
    for precision, tf32 in {"float32": False, "tf32": True}.items():
        with torch_configured(torch.device("cuda"), 1, precision):
            assert (BACKENDS.cuda.matmul.allow_tf32, BACKENDS.cudnn.allow_tf32) == (tf32, tf32)
        assert switches() == before


@pytest.mark.parametrize("flag", ["none", "ieee", "tf32"])
def test_a_gpu_run_has_its_own_precision(flag):
    assert exit_code(new_process(configure_a_gpu_run, flag)) == 0
