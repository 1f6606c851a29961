from collections import Counter, defaultdict, deque
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.deep import AGENTS, Agent, Loss, Noise, Part, Prior, PseudoRecords, mean
from bayes_ucbdqn.runs.store.tensor_files import from_bytes, to_bytes
from tests.support.envs import Scripted
from tests.support.runs import tiny_run, trainer_for

DQN = AGENTS["dqn"]


def stepped(agent, steps=30, env=Scripted, **settings):
    trainer = trainer_for(env, agent=agent, **settings)
    for _ in range(steps):
        trainer.step()
    return trainer, trainer.replay.gather(trainer.replay.slots())


def test_a_field_is_from_a_records_first_step_or_if_named_so_its_last():
    class Steps(Part):
        @classmethod
        def fields(cls, settings, spec):
            return {"reward": 3, "next_seen": 3}

        def observe(self, step):
            seen = step.next_rows.view(np.float32)
            return {"reward": seen, "next_seen": seen}

    _, batch = stepped(replace(DQN, extras=[Steps]), env=partial(Scripted, (-7,)), n_step=3)
    state, next_state = (each.view(torch.float32)[:, -1] for each in batch[:2])
    assert torch.equal(batch.fields["reward"], state + torch.tensor([0, 0, 1]))
    assert torch.equal(batch.fields["next_seen"], next_state)


def test_an_own_noise_prior_and_loss_take_over():
    class AlwaysOne(Noise):
        def forward(self, epsilon, illegal):
            return np.ones(len(illegal), int)

    class FirstEnv(Prior):
        def pseudo_records(self, rows):
            return PseudoRecords(np.array([0]), np.array([2]), 7.0)

    class Three(Loss):
        def forward(self, batch, prediction, target):
            return prediction.taken.sum() * 0 + 3

    trainer, batch = stepped(replace(DQN, noise=AlwaysOne, prior=FirstEnv, loss=Three))
    assert torch.equal(batch.actions, 1 + batch.pseudo.long())
    assert batch.rewards[batch.pseudo == 1].tolist() == [7] * 31
    assert trainer.metrics()["learn/loss"] == 3


def test_a_report_is_the_mean_since_the_last_log():
    part = trainer_for(Scripted).parts.loss
    part.report("a", torch.tensor([1.0, 3]))
    part.report("a", 6)
    assert (part.metrics(), part.metrics()) == ({"a": 4}, {})


class Inner(torch.nn.Module):
    calls = 0


def test_attributes_come_back_from_a_checkpoint_as_they_were():
    setup = trainer_for(Scripted).parts.loss.setup
    old, new = Part(setup), Part(setup)
    old.inner, new.inner = Inner(), Inner()
    old.inner.calls = 3
    values = {
        "counts": Counter({(1, b"x"): 2, np.int64(3): np.float32(0.1)}),
        "recent": deque([(1, "a")], maxlen=2),
        "seen": {1, 2},
        "per_env": [deque([1], maxlen=3), Counter(a=1), defaultdict(list, a=[torch.ones(2)])],
        "table": np.arange(3, dtype=np.float32),
        "_hidden": [None, 0.5],
        "rng": np.random.default_rng(5),
    }
    vars(old).update(values)
    new.load_state(from_bytes(bytes(to_bytes(old.state()))))
    assert new.inner.calls == 3
    assert new.rng.random() == values.pop("rng").random()
    assert {name: repr(getattr(new, name)) for name in values} == {k: repr(v) for k, v in values.items()}


class RunningMean:
    def __call__(self):
        return 0


@pytest.mark.parametrize("things", [[object()], RunningMean(), defaultdict(lambda: 1), torch.Size([1])])
def test_state_that_cannot_be_saved_is_refused_by_name(tmp_path, things):
    class Opaque(Part):
        def __init__(self, setup):
            super().__init__(setup)
            self.things = things

    with pytest.raises(InputError, match=r"cannot hold Opaque\.things"):
        tiny_run(tmp_path, agent=replace(DQN, extras=[Opaque]))


@pytest.mark.parametrize("wrong", [{"sampler": Loss}, {"loss": len}, {"extras": Part}, {"extras": [int]}])
def test_a_part_of_the_wrong_kind_is_refused(wrong):
    with pytest.raises(InputError, match="an agent's"):
        replace(DQN, **wrong)


def always_nan(q, settings):
    return q.mean(1) * torch.nan


@pytest.mark.parametrize("role", ["act", "target", "evaluate"])
def test_a_view_that_returns_nan_is_named_before_training(role):
    with pytest.raises(RunError, match="always_nan returned NaN"):
        trainer_for("CartPole-v1", agent=Agent(**{"act": mean, role: always_nan}))


def test_a_view_that_turns_nan_later_is_named_then():
    def fades(q, settings):
        return (1 - q.amax(1)).log()

    with pytest.raises(RunError, match="fades returned NaN"):
        stepped(Agent(act=fades), 200, "CartPole-v1", learning_rate=0.05)
