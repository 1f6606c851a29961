"""The sparse, compiled agents against their formulas, written densely and plainly."""

import copy

import numpy as np
import pytest

from bayes_ucbdqn.tabular import MDP, Transitions, make_agent, make_world
from bayes_ucbdqn.tabular.model.planning import greedy

H, S, A, EPISODES = 4, 7, 3, 12


class Dense:
    """Random episodes, few enough to leave pairs unvisited, and their counts at every stage."""

    def __init__(self, counts, rewards, stationary):
        self.settings = {"counts": counts, "rewards": rewards}
        self.rng = rng = np.random.default_rng(0)
        shape = (1 if stationary else H, S, A, 3)
        self.mdp = MDP(rng.integers(S, size=shape), rng.dirichlet([1] * 3, shape[:3]), rng.random(shape), H)
        self.episodes = [self.mdp.play(np.full((H, S, A), 1 / A), rng) for _ in range(EPISODES)]
        self.counts, sums = np.zeros((H, S, A, S)), np.zeros((H, S, A))
        for h, s, a, r, y in self.steps():
            self.counts[h, s, a, y] += 1
            sums[h, s, a] += r
        self.n = self.counts.sum(-1)
        assert (self.n == 0).any() and (self.n > 1).any()
        self.n1 = np.maximum(self.n, 1)
        self.p = self.counts / self.n1[..., None]
        known = np.broadcast_to(self.mdp.to_unit(self.mdp.mean_rewards), (H, S, A))
        self.r = sums / self.n1 if rewards == "learned" else known

    def steps(self):
        for episode in self.episodes:
            for h, *rest in zip(*episode, strict=True):
                yield slice(None) if self.settings["counts"] == "pooled" else h, *rest

    def agent(self, name, **settings):
        """The agent after one plan, and its generator as it was before."""
        agent = make_agent(name, self.mdp, EPISODES, self.rng, **self.settings, **settings)
        for episode in self.episodes:
            agent.observe(episode)
        twin = copy.deepcopy(agent.rng)
        agent.plan()
        return agent, twin


@pytest.fixture(
    params=[
        ("pooled", "known", True),
        ("pooled", "learned", True),
        ("pooled", "known", False),
        ("per-stage", "known", False),
        ("per-stage", "learned", False),
    ],
    ids=str,
)
def dense(request):
    return Dense(*request.param)


def induct(backup, clip=lambda h, v: v):
    q, v = np.zeros((H, S, A)), np.zeros(S)
    for h in reversed(range(H)):
        q[h] = backup(h, v)
        v = clip(h, q[h].max(-1))
    return q


def test_lsvi_and_epsilon_greedy(dense):
    q = induct(lambda h, v: dense.r[h] + dense.p[h] @ v)
    assert dense.agent("lsvi")[0].q == pytest.approx(q)
    agent, _ = dense.agent("epsilon-greedy", epsilon=0.3)
    assert agent.plan() == pytest.approx(0.7 * greedy(agent.q) + 0.1)


def test_ties_are_broken_evenly():
    assert greedy(np.array([[[1.0, 3, 3], [-1, -2, -3]]])).tolist() == [[[0, 0.5, 0.5], [1, 0, 0]]]


@pytest.mark.parametrize("name", ["ucbvi", "rlsvi"])
def test_ucbvi_and_rlsvi(name, dense):
    agent, rng = dense.agent(name)
    noise = rng.standard_normal((H, S, A)) if name == "rlsvi" else np.ones((H, S, A))
    p = np.where(dense.n[..., None] > 0, dense.p, 1 / S)

    def backup(h, v):
        beta = np.where(dense.n[h] > 0, np.minimum(dense.n1[h] ** -0.5 + (H - h) / dense.n1[h], H - h), H - h)
        return dense.r[h] + p[h] @ v + beta * noise[h]

    assert agent.q == pytest.approx(induct(backup, lambda h, v: np.minimum(v, H)))


@pytest.mark.parametrize("sign", [-1, 1])
def test_ssr(sign, dense):
    agent, rng = dense.agent("ssr", scale=1)
    episode, draw = 1, rng.standard_normal()
    while sign * draw < 0.5:
        episode, draw = episode + 1, rng.standard_normal()
        agent.plan()
    sigma = H * np.sqrt(np.log(2 * H * S * A * episode**2) / (dense.n + 1)) + H / (dense.n + 1)
    q = induct(
        lambda h, v: dense.r[h] + dense.p[h] @ v + draw * sigma[h],
        lambda h, v: v.clip(-2 * (H - h), 2 * (H - h)),
    )
    assert agent.q == pytest.approx(q)


@pytest.mark.parametrize("name", ["ucbvi-hoeffding", "ucbvi-bernstein"])
def test_azars_bonuses(name, dense):
    log, n = np.log(5 * S * A * H * EPISODES / 0.1), dense.n1

    def backup(h, v):
        p = dense.p[h]
        bonus = 7 * H * log / np.sqrt(n[h])
        if name == "ucbvi-bernstein":
            variance = (p * (v - (p @ v)[..., None]) ** 2).sum(-1)
            arrivals = np.maximum(dense.counts[h].sum((0, 1)), 1)
            error = np.minimum(100**2 * H**3 * S**2 * A * log**2 / arrivals, H**2)
            bonus = (
                np.sqrt(8 * log * variance / n[h])
                + 14 * H * log / (3 * n[h])
                + np.sqrt(8 / n[h] * (p @ error))
            )
        return np.where(dense.n[h] > 0, np.minimum(dense.r[h] + p @ v + 0.002 * bonus, H), H)

    assert dense.agent(name, scale=0.002)[0].q == pytest.approx(induct(backup))


@pytest.mark.parametrize("name", ["ucbvi-hoeffding", "ucbvi-bernstein", "boot-narl", "ucb-advantage"])
def test_q_never_rises(name, dense):
    agent, _ = dense.agent(name)
    first = agent.q.copy()
    for _ in range(30):
        before = agent.q.copy()
        agent.observe(dense.mdp.play(agent.plan(), dense.rng))
        assert (agent.q <= before).all()
    assert first.max() <= H and (agent.q < first).any()


def test_incremental_bayes_ucbvi_with_given_weights(dense):
    draws, rank, prior_reward, rng = 10, 9, 1.5, dense.rng
    settings = dense.settings | {"draws": draws, "prior_reward": prior_reward}
    agent = make_agent("incr-bayes-ucbvi", dense.mdp, EPISODES, rng, **settings)
    weights = rng.exponential(size=(EPISODES, H, draws))
    prior = rng.exponential(size=(1 if settings["counts"] == "pooled" else H, S, A, draws))
    prior = np.broadcast_to(prior, (H, S, A, draws))
    for episode, drawn in zip(dense.episodes, weights, strict=True):
        agent.observe_weighted(episode, drawn, prior[episode.stages, episode.states, episode.actions])
    agent.plan()

    sums, reward_sums = np.zeros((H, S, A, draws, S)), np.zeros((H, S, A, draws))
    for (h, s, a, r, y), drawn in zip(dense.steps(), weights.reshape(-1, draws), strict=True):
        sums[h, s, a, :, y] += drawn
        reward_sums[h, s, a] += r * drawn

    def backup(h, v):
        total = sums[h].sum(-1) + prior[h]
        if settings["rewards"] == "learned":
            targets = (reward_sums[h] + sums[h] @ v + prior[h] * prior_reward * (H - h)) / total
        else:
            targets = dense.r[h, ..., None] + (sums[h] @ v + prior[h] * prior_reward * (H - h - 1)) / total
        return np.sort(targets)[..., rank - 1]

    assert agent.q == pytest.approx(induct(backup), abs=1e-5)


@pytest.mark.parametrize(("name", "draws", "rank"), [("bayes-ucbvi", 64, 55), ("opsrl", 8, 8)])
@pytest.mark.parametrize("counts", ["pooled", "per-stage"])
def test_fresh_draws_serve_every_stage_that_shares_their_counts(name, draws, rank, counts):
    dense = Dense(counts, "known", stationary=True)
    agent, rng = dense.agent(name)
    seen = dense.counts[:1] if counts == "pooled" else dense.counts
    weights = np.zeros((*seen.shape[:3], S + 1, draws))
    weights[..., S, :] = 1
    weights[..., :S, :][seen > 0] = rng.standard_gamma(seen[seen > 0][:, None], ((seen > 0).sum(), draws))
    weights[..., S, :][seen.any(-1)] = rng.standard_gamma(1, (seen.any(-1).sum(), draws))
    p = np.broadcast_to(weights / weights.sum(-2, keepdims=True), (H, S, A, S + 1, draws))
    q = induct(lambda h, v: dense.r[h] + np.sort(np.append(v, H - h - 1) @ p[h])[..., rank - 1])
    assert agent.q == pytest.approx(q, abs=1e-5)


@pytest.mark.parametrize(("counts", "scale"), [("per-stage", 0.002), ("pooled", 0.01)])
def test_ucb_advantage_against_stored_samples(counts, scale):
    mdp, rng = make_world("random", states=S, actions=A, horizon=H), np.random.default_rng(0)
    agent = make_agent("ucb-advantage", mdp, 400, rng, counts=counts, scale=scale, reference_visits=20)
    q = np.tile(H - np.arange(H + 1.0)[:, None, None], (1, S, A))
    reference = np.vstack([np.full((H, S), float(H)), np.zeros(S)])
    samples, lengths = {at: [] for at in np.ndindex(H, S, A)}, np.full((H, S, A), H)
    ends, iota, winners = lengths.copy(), np.log(20), set()
    for _ in range(400):
        episode = mdp.play(agent.plan(), rng)
        episode = episode._replace(rewards=mdp.to_unit(episode.rewards))
        agent.observe(episode)
        for stage, s, a, r, y in zip(*episode, strict=True):
            for h in range(H) if counts == "pooled" else [stage]:
                samples[h, s, a].append((q[h + 1, y].max(), reference[h + 1, y]))
                n, m = len(samples[h, s, a]), lengths[h, s, a]
                if n == ends[h, s, a]:
                    values, references = np.transpose(samples[h, s, a])
                    advantages = (values - references)[-m:]
                    b = 2 * np.sqrt(references.var() * iota / n) + 2 * np.sqrt(advantages.var() * iota / m)
                    b += 5 * H * (iota / n + iota / m + (iota / n) ** 0.75 + (iota / m) ** 0.75)
                    plain = r + values[-m:].mean() + scale * 2 * np.sqrt(H**2 * iota / m)
                    bounds = q[h, s, a], plain, r + references.mean() + advantages.mean() + scale * b
                    q[h, s, a] = min(bounds)
                    winners.add(np.argmin(bounds))
                    lengths[h, s, a] = int((1 + 1 / H) * m)
                    ends[h, s, a] += lengths[h, s, a]
                if sum(len(samples[h, s, other]) for other in range(A)) == 20:
                    reference[h, s] = q[h, s].max()
    assert winners == {0, 1, 2}
    assert agent.q == pytest.approx(q[:H])


def test_only_the_transitions_seen_are_stored():
    mdp, rng = make_world("random", states=20_000, horizon=2), np.random.default_rng(0)
    agent = make_agent("incr-bayes-ucbvi", mdp, 1, rng)
    agent.observe(Transitions(*np.array([[0, 1, 0], [5, 5, 9], [1, 1, 0], [0, 0, 0], [7, 7, 3]])))
    assert [len(weights) for weights in agent.weights()] == [2, 2]
