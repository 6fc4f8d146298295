"""A learner that defines only `estimate` gets all the rest."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import fastelrl as fe
from tests.lifelong.logs import LEARNERS, assert_same_model, random_log


class Frequencies(fe.Learner):
    """`IndependentMLE` from public names, where every pair has rows."""

    form = staticmethod(np.asarray)

    def estimate(self, task):
        counts = self.counts(task)
        visits = counts.visits.reshape(-1, 1)
        rows = (counts.successors.toarray() + (visits == 0) / self.n_states) / np.maximum(visits, 1)
        seen = np.maximum(counts.visits, 1)
        return fe.MDP(self.form(rows), counts.reward_sums / seen, 0, ending=counts.endings / seen)


class SparseFrequencies(Frequencies):
    form = csr_array


def returning(model, **settings):
    return type("Fixed", (fe.Learner,), {"estimate": lambda self, task: model})(5, 2, **settings)


@pytest.mark.parametrize("kind", [Frequencies, SparseFrequencies])
@pytest.mark.parametrize("ending", [0, 0.2])
def test_models_plans_and_scores_are_those_of_the_estimate(kind, ending):
    rng = np.random.default_rng(0)
    logs = {task: random_log(rng, 400, 5, 2, ending=ending) for task in "ab"}
    mine, theirs = (make(5, 2, gamma=0.8).fit(logs) for make in (kind, fe.IndependentMLE))
    assert mine.model("a").gamma == 0.8
    assert_same_model(mine.model("a"), theirs.model("a"), atol=1e-12)
    assert_same_model(mine.model(None), fe.PooledMLE(5, 2).fit(logs).model(None), atol=1e-12)
    for column in ("action", "value"):
        np.testing.assert_allclose(mine.policy_table()[column], theirs.policy_table()[column])
    rows, model = logs["b"], mine.model("b")
    chances = np.where(
        rows.terminated,
        model.ending[rows.state, rows.action],
        model.to_dense()[0][rows.state, rows.action, rows.next_state],
    )
    assert mine.score("b", rows) == pytest.approx(np.log(chances).mean())
    errors = rows.reward - model.rewards[rows.state, rows.action]
    assert mine.score("b", rows, part="rewards") == pytest.approx(-np.mean(errors**2))


def test_it_can_interact_and_be_compared():
    world, learner = fe.domains.chain(1, rng=0)[0], Frequencies(5, 2)
    fe.interact(learner, "new", world, episodes=30, max_steps=100, rng=0)
    assert fe.normalized_score(world, learner.policy("new")) > 0.99
    curves = fe.experiments.compare(
        [Frequencies, fe.IndependentMLE], fe.domains.chain, 1000, n_tasks=3, repeats=2, rng=0
    )
    np.testing.assert_allclose(*curves.scores)


def test_the_estimates_mask_start_and_terminal_states_are_kept():
    rewards = np.array([[1, -np.inf], [2, 1], [0, 3], [1, 1], [0, 0]])
    model = fe.MDP(
        np.full((5, 2, 5), 0.2), rewards, 0.95, initial=np.eye(5)[1], terminal=[0, 0, 0, 0, 1]
    )
    learner = returning(model, available=[[1, 1], [0, 1], [1, 1], [1, 1], [1, 1]])
    assert learner.policy(None)[:3].tolist() == [0, 1, 1]
    assert learner.policy(None, rewards=np.tile([0, 1], (5, 1)))[0] == 0
    np.testing.assert_array_equal(learner.model(None).initial, model.initial)
    np.testing.assert_allclose(
        fe.solve(returning(model).model(None)).values, fe.solve(model).values
    )
    assert np.isfinite(learner.score(None, fe.Transitions([0], [1], [0], [1]), part="rewards"))


def test_untried_actions_are_avoided_unless_allowed():
    costly = fe.Transitions(range(5), [1] * 5, [-1] * 5, [1, 2, 3, 4, 0])
    learner = Frequencies(5, 2).partial_fit(0, costly)
    assert learner.policy(0).all()
    learner.untried = "allow"
    assert not learner.policy(0).any()


@pytest.mark.parametrize("name", LEARNERS)
def test_a_subclass_of_a_built_in_learner_can_alter_its_estimate(name):
    rows = fe.domains.chain(1, rng=0)[0].sample(3000, rng=0)
    plain = LEARNERS[name](5, 2).partial_fit(0, rows)

    class Contrary(type(plain)):
        def estimate(self, task):
            transitions, rewards = super().estimate(task).to_dense()
            return fe.MDP(transitions, -rewards, self.gamma)

    contrary = Contrary(5, 2, **plain._settings()).partial_fit(0, rows)
    expected = plain.model(0, rewards=-plain.model(0).rewards)
    assert_same_model(contrary.model(0), expected, atol=1e-12)
    np.testing.assert_array_equal(contrary.policy(0), fe.solve(expected).policy)
    assert contrary.score(0, rows, part="rewards") < plain.score(0, rows, part="rewards")


def test_a_faulty_estimate_is_named():
    with pytest.raises(TypeError, match=r"Fixed\.estimate\(None\) must return an MDP, not tuple"):
        returning((1, 2)).policy(None)
    with pytest.raises(ValueError, match="has 6 states and 2 actions, but the learner now has 5"):
        returning(fe.domains.river_swim(6)).model(None)
    only_first = fe.MDP(np.full((5, 2, 5), 0.2), np.tile([0, -np.inf], (5, 1)), 0.9)
    with pytest.raises(ValueError, match="none of the learner's actions in state 0"):
        returning(only_first, available=np.tile([0, 1], (5, 1))).model(None)


@pytest.mark.parametrize("kind", [fe.Learner, type("Empty", (fe.Learner,), {})])
def test_a_learner_without_an_estimate_is_refused(kind):
    with pytest.raises(TypeError, match=r"defines estimate\(task\)"):
        kind(5, 2)
