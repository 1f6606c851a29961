import itertools
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import bayes_ucbdqn
from bayes_ucbdqn.deep import priors as prior
from bayes_ucbdqn.deep.codes import StateKeys
from bayes_ucbdqn.deep.priors import LargestReturn
from bayes_ucbdqn.deep.settings import AgentSettings
from bayes_ucbdqn.envs.observations import describe
from bayes_ucbdqn.runs.store.folder import RunFolder
from bayes_ucbdqn.tabular import Transitions, make_agent, make_world
from bayes_ucbdqn.tabular.env import TabularEnv
from tests.support.envs import Corridor, Cue, Scripted
from tests.support.runs import rows, tiny_run, trainer_for, weights

COLLECTS = {"pseudo_targets": "novel", "novel_max_share": 1, "learning_starts_frames": 10**9}


def stepped(trainer, steps):
    for _ in range(steps):
        trainer.step()
    return trainer.replay.gather(trainer.replay.slots())


def pseudo_pairs(batch):
    """How many pseudo-records each pair of a discrete state and an action has."""
    pseudo = batch.pseudo[:, 0] == 1
    states = batch.states.view(torch.int32)[pseudo, -1, 0]
    return Counter(zip(states.tolist(), batch.actions[pseudo, 0].tolist(), strict=True))


def same_key(space, first, second, **settings):
    spec = describe(space, spaces.Discrete(2))
    rows = np.concatenate([spec.pack(first), spec.pack(second)])
    return len(set(StateKeys(spec, AgentSettings(scale_images=False, **settings))(rows))) == 1


def test_discrete_observations_are_their_own_key():
    space = spaces.Dict(a=spaces.Discrete(10**6), b=spaces.MultiBinary(2))
    seen = {"a": 999_998, "b": [0, 1]}
    assert same_key(space, seen, seen, novel_levels=1)
    assert not same_key(space, seen, seen | {"a": 999_999}, novel_levels=1)
    assert not same_key(space, seen, seen | {"b": [1, 1]}, novel_levels=1)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [(0.26, 0.44, True), (0.44, 0.47, False), (-0.01, 0.01, False), (100, 104, True), (100, 130, False)],
)
def test_real_vectors_fall_in_levels_that_widen_beyond_one(first, second, same):
    assert same_key(spaces.Box(-np.inf, np.inf, (2,)), [3, first], [3, second], novel_levels=4) == same


@pytest.mark.parametrize("shape", [(42, 42), (42, 42, 3)])
def test_an_image_key_ignores_a_speck_and_sees_an_object_move(shape):
    space, scene = spaces.Box(0, 255, shape, np.uint8), np.full(shape, 40, np.uint8)
    scene[:5, :5] = 200
    speckled = scene.copy()
    speckled[30, 30] = 255
    assert same_key(space, scene, speckled, novel_cells=8, novel_levels=8)
    assert not same_key(space, scene, np.roll(scene, 5, axis=1), novel_cells=8, novel_levels=8)


def test_each_state_seen_has_n0_pseudo_records_for_every_action():
    settings = {"novel_count": 3, "pseudo_value": 7, "pseudo_scale": "fixed", "replay_steps": 2000}
    batch = stepped(trainer_for(Corridor, **COLLECTS | settings), 300)
    assert pseudo_pairs(batch) == {(cell, action): 3 for cell in range(4) for action in range(2)}
    pseudo = batch.pseudo[:, 0] == 1
    assert (batch.rewards[pseudo] == 7).all() and (batch.discounts[pseudo] == 0).all()
    assert batch.weights[pseudo].unique().numel() == 24 * 10


@pytest.mark.parametrize("agent", ["bayes-ucbdqn", "dqn"])
def test_pseudo_weight_scales_the_weights_of_pseudo_transitions_alone(agent):
    trainers = (trainer_for(Corridor, agent=agent, **COLLECTS, pseudo_weight=w) for w in (1, 0.25))
    full, light = (stepped(trainer, 20) for trainer in trainers)
    assert full.pseudo.any()
    torch.testing.assert_close(light.weights, full.weights * (1 - 0.75 * full.pseudo))


def test_a_key_is_forgotten_with_its_records_and_placed_again():
    trainer, start_was_covered = trainer_for(Corridor, **COLLECTS, replay_steps=40), []
    for _ in range(300):
        pairs = pseudo_pairs(stepped(trainer, 1))
        assert max(pairs.values(), default=1) == 1
        start_was_covered.append((0, 1) in pairs)
    assert trainer.replay.steps.written > 15 * 40
    assert np.mean(start_was_covered[-100:]) > 0.9


@pytest.mark.parametrize("replay_steps", [200, 5000])
def test_an_env_that_never_repeats_cannot_flood_the_replay(replay_steps):
    settings = {"novel_max_share": 0.1, "novel_levels": 2**16, "replay_steps": replay_steps}
    trainer = trainer_for(Scripted, **COLLECTS | settings, n_step=1)
    shares = [stepped(trainer, 1).pseudo.mean().item() for _ in range(400)]
    assert shares[-1] > 0.08 and max(shares) <= 0.1 + 1e-6
    keys = trainer.parts.prior.state()
    assert len(keys["placed"]) <= 0.1 * replay_steps / 3 < len(keys["seen"]) <= replay_steps


def test_the_memory_of_keys_is_bounded_however_large_the_replay(monkeypatch):
    monkeypatch.setattr(prior, "_MOST_SEEN", 20)
    trainer = trainer_for(Scripted, **COLLECTS, novel_levels=2**16, replay_steps=5000, num_envs=1)
    stepped(trainer, 100)
    assert len(trainer.parts.prior.state()["seen"]) == 20 + 1


def test_a_tight_cap_keeps_its_room_for_new_states():
    """Four steps in five show one of 20 common states. The fifth shows a state that never comes again."""
    rng, rare = np.random.default_rng(0), itertools.count(20)

    def show(_):
        return next(rare) if rng.random() < 0.2 else rng.integers(20)

    env = partial(Cue, spaces.Discrete(2000), show)
    trainer = trainer_for(env, **COLLECTS | {"novel_max_share": 0.05}, replay_steps=5000, n_step=1)
    states = {state for state, _ in pseudo_pairs(stepped(trainer, 500))}
    assert len(states) > 20 and sum(state < 20 for state in states) <= 3


def test_a_state_that_found_no_room_gets_its_records_once_there_is_plenty():
    trainer = trainer_for(Corridor, **COLLECTS | {"novel_max_share": 0.05}, replay_steps=2000)
    assert not pseudo_pairs(stepped(trainer, 10))
    assert pseudo_pairs(stepped(trainer, 290)) == {
        (cell, action): 1 for cell in range(4) for action in (0, 1)
    }


def test_the_scaled_target_follows_the_largest_discounted_return():
    settings = {"pseudo_scale": "returns", "pseudo_value": 2, "discount": 0.5, "num_envs": 1}
    env = partial(Scripted, lengths=(4,), rewards=(0.5, 4, 4, -9))
    trainer = trainer_for(env, **COLLECTS | settings | {"pseudo_targets": "uniform", "pseudo_probability": 1})
    batch = stepped(trainer, 8)
    assert (
        batch.rewards[batch.pseudo == 1].tolist() == [2, 1, 8, 12] + [18] * 5
    )  # no less than a reward's size
    trainer.parts.prior.before_updates()
    assert trainer.parts.prior.revise(batch).rewards[batch.pseudo == 1].tolist() == [18] * 9


@pytest.mark.parametrize(("length", "value"), [(3, 1 + 0.9 + 0.81), (-3, 10)], ids=["ends", "time limit"])
def test_the_scaled_target_reaches_the_true_value(length, value):
    env = partial(Scripted, lengths=(length,), rewards=(1, 1, 1))
    trainer = trainer_for(env, **COLLECTS, pseudo_scale="returns", discount=0.9, num_envs=1)
    stepped(trainer, 100)
    assert trainer.parts.prior.target == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(
    ("discount", "rewards", "expected"),
    [(0.99, [100] + [1] * 299, 194.1), (0.5, [1, 0, 0, 8], 8), (1, [2] * 50, 100), (0, [3, 4], 4)],
)
def test_the_largest_return_discounts_later_rewards_and_ends_with_its_episode(discount, rewards, expected):
    largest = LargestReturn(discount, envs=1)
    for _ in range(5):
        for step, reward in enumerate(rewards, start=1):
            largest.observe(np.array([reward], float), np.array([step == len(rewards)]))
    assert largest.value == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("placement", ["novel", "uniform"])
def test_pseudo_records_go_to_legal_actions_alone(placement):
    settings = {"pseudo_targets": placement, "pseudo_probability": 0.5, "replay_steps": 2000}
    trainer = trainer_for("Taxi-v4", **COLLECTS | settings)
    batch = stepped(trainer, 100)
    assert batch.pseudo.sum() > 50
    assert not trainer.network.illegal(batch.states).gather(1, batch.actions).any()


@pytest.mark.parametrize("placement", ["novel", "uniform"])
def test_the_prior_resumes_exactly_with_a_wrapped_ring(tmp_path, placement):
    settings = {"pseudo_targets": placement, "pseudo_probability": 0.1}
    for frames in (232, 400):
        tiny_run(tmp_path / "a", frames=frames, **settings)
    tiny_run(tmp_path / "b", **settings)
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_the_deep_learner_converges_to_incremental_bayes_ucbvi():
    horizon, states, heads = 3, 3, 10
    mdp = make_world("random", states=states, actions=2, horizon=horizon, stationary=False)
    linear = {"mlp_units": [], "hidden_units": 0, "loss": "squared", "double": False, "pseudo_weight": 1}
    trainer = trainer_for(
        partial(TabularEnv, mdp), **COLLECTS, **linear, discount=1, n_step=1, replay_steps=999
    )
    batch = stepped(trainer, 30)
    stages, cells = np.divmod(batch.states.view(torch.int32).flatten().numpy(), states)
    pseudo, actions = batch.pseudo[:, 0].numpy() == 1, batch.actions[:, 0].numpy()
    batch.rewards[pseudo, 0] = torch.tensor(horizon - stages[pseudo]).float()  # the tabular pseudo-target

    trainer.parts.prior.revise = lambda batch: batch  # which would put its own there
    pseudo_weights = np.zeros((horizon, states, 2, heads))
    pseudo_weights[stages[pseudo], cells[pseudo], actions[pseudo]] = batch.weights[pseudo]
    next_cells = batch.next_states.view(torch.int32).flatten().numpy() % states
    steps = Transitions(
        *(each[~pseudo] for each in (stages, cells, actions, batch.rewards[:, 0].numpy(), next_cells))
    )
    tabular = make_agent(
        "incr-bayes-ucbvi",
        mdp,
        20,
        np.random.default_rng(0),
        counts="per-stage",
        rewards="learned",
        draws=heads,
    )
    tabular.observe_weighted(steps, batch.weights[~pseudo].numpy(), pseudo_weights[steps[:3]])
    tabular.plan()

    for _ in range(horizon):  # one fit for each step of the backward induction
        for rate in np.geomspace(0.1, 1e-4, 600):
            trainer.learner.optimizer.rate.fill_(rate)
            q = trainer.learner.update(batch)[1].taken.detach()
        trainer.learner.copy_to_target()
    ninth_of_ten = q.sort(dim=1).values[:, 8].numpy()
    assert np.ptp(ninth_of_ten) > 1
    np.testing.assert_allclose(ninth_of_ten, tabular.q[stages, cells, actions], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_pseudo_targets_alone_solve_a_deep_sea_that_the_published_agent_does_not(tmp_path):
    def solved(placement):
        out = tmp_path / placement
        bayes_ucbdqn.train("deep-sea-30", out=out, frames=24_000, pseudo_targets=placement, prior_scale=0)
        return RunFolder(out).read_manifest().decided

    assert (solved("novel"), solved("none")) == (True, False)


def test_a_solved_run_stops_resumes_to_the_same_end_and_can_go_on(tmp_path, capsys):
    train = partial(bayes_ucbdqn.train, "deep-sea-6", seed=1)
    train(out=tmp_path / "a")
    episodes = rows(tmp_path / "a/episodes.csv")
    assert f"Solved at episode {len(episodes)}," in capsys.readouterr().err
    assert 0.1 < np.mean([row["success"] == "1" for row in episodes]) < 0.2
    train(out=tmp_path / "a")
    assert "already finished" in capsys.readouterr().err

    train(out=tmp_path / "b", frames=3 * len(episodes), replay_steps=510_000)
    train(out=tmp_path / "b", frames=10**6)
    assert weights(tmp_path / "b") == weights(tmp_path / "a")

    train(out=tmp_path / "a", frames=1200, stop_when_solved=False)
    assert len(rows(tmp_path / "a/episodes.csv")) == 200


def test_a_sea_that_is_solved_ends_on_the_treasures_score(tmp_path):
    bayes_ucbdqn.train("deep-sea-10", out=tmp_path, progress=False)
    assert float(rows(tmp_path / "evaluations.csv")[-1]["mean_return"]) == pytest.approx(0.99)
