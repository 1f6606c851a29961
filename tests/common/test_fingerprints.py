import subprocess
import sys
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest

from bayes_ucbdqn.common.errors import InputError
from bayes_ucbdqn.common.fingerprints import are_the_same, fingerprint
from bayes_ucbdqn.deep import AGENTS
from tests.support.envs import Scripted
from tests.support.runs import snapshot, tiny_run


def closure(value):
    def make():
        return Scripted((value,))

    return make


def in_a_script(value):
    return eval("lambda: [size for _ in 'a']", {"size": value})


def local_class(value):
    class Local:
        size = value

    return Local


@pytest.mark.parametrize(
    "make",
    [
        closure,
        in_a_script,
        local_class,
        lambda value: eval(f"lambda: {value}"),
        lambda value: lambda size=value: size,
        lambda value: partial(Scripted, lengths=[value]),
        lambda value: closure({"grid": np.eye(value), "kinds": {"a", "b"}}),
        lambda value: replace(AGENTS["dqn"], defaults={"heads": value}),
    ],
)
def test_equal_code_matches_and_other_code_does_not(make):
    first = fingerprint(make(3))
    assert [are_the_same(first, fingerprint(make(value))) for value in (3, 4)] == [True, False]


def test_it_is_the_same_in_another_process():
    code = (
        "from bayes_ucbdqn.common.fingerprints import *; print(fingerprint(lambda x: x in {'a', 'b', 'c'}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert printed == fingerprint(lambda x: x in {"a", "b", "c"})


@pytest.mark.parametrize(
    ("key", "make"),
    [
        ("env", closure),
        ("env", lambda value: partial(Scripted, (value,))),
        ("eval_env", lambda value: partial(gymnasium.make, "CartPole-v1", max_episode_steps=value)),
        ("agent", lambda value: replace(AGENTS["dqn"], act=lambda q, _: value * q)),
    ],
)
def test_a_run_resumes_with_its_own_code_alone(tmp_path, key, make):
    tiny_run(tmp_path, **{key: make(3)}, frames=20)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"began with another {key}"):
        tiny_run(tmp_path, **{key: make(4)}, frames=20)
    assert snapshot(tmp_path) == before
    assert tiny_run(tmp_path, **{key: make(3)}, frames=40).frames == 40


def test_it_says_when_it_cannot_tell(tmp_path, capsys):
    for thing in (object(), object()):
        tiny_run(tmp_path, lambda thing=thing: Scripted(), frames=20)
    assert capsys.readouterr().err.count("cannot tell whether this env is the one") == 1


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="bytecode differs between versions")
def test_a_fingerprint_that_a_release_stored_still_matches():
    assert are_the_same("3.11:db144051df7494ce:db144051df7494ce:", fingerprint(lambda: 1))
