from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st

from evalkit.rollout.plan import Plan
from evalkit.settings.train import LoopSettings
from evalkit.training.batch import TRAINING_SEEDS, Bound
from evalkit.training.trainer import RESCORE_SEED, SELECTION_SEED
from tests.training.toys import Corridor, Learner


def batch_of(length, **train):
    return Learner(partial(Corridor, length), network__hidden=[4], train=train).batch()


@pytest.mark.parametrize(("length", "lengths", "cut"), [(4, [4, 4, 4], False), (5, [5, 5], False), (7, [7, 6], True)])
def test_a_batch_stops_at_an_episode_end_or_after_its_slack(length, lengths, cut):
    batch = batch_of(length, min_steps=10, slack_steps=3)
    assert batch.length.tolist() == lengths
    assert batch.cut.tolist() == [False] * (len(lengths) - 1) + [cut]
    assert batch.final_observation[:, 0].tolist() == lengths
    assert batch.returns().tolist() == [length] * (len(lengths) - cut)


@given(st.integers(1, 9), st.integers(1, 40), st.integers(0, 6), st.integers(1, 4))
def test_each_stream_gets_its_share_and_the_whole_slack(length, min_steps, slack, streams):
    share = -(-min_steps // streams)
    steps = min(-(-share // length) * length, share + slack)
    batch = batch_of(length, min_steps=min_steps, slack_steps=slack, streams=streams)
    assert batch.observation[:, 0].tolist() == [step % length for step in range(steps)] * streams


@pytest.mark.parametrize(("min_steps", "slack"), [(100, 5), (10_000, 100), (1_000_000, 1000)])
def test_a_derived_slack_is_a_hundredth_within_limits(min_steps, slack):
    assert Bound.of_stream(LoopSettings(min_steps=min_steps, slack_steps=None)).slack_steps == slack


def test_training_choosing_rescoring_and_running_share_no_seed():
    seeds = []

    class Spy(Corridor):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset()

    for seed in (0, 1):
        Learner(Spy, seed=seed, train={"min_steps": 100, "streams": 4}, critic="reward_to_go").learn(2)
    assert len(set(seeds)) == len(seeds) == 80
    assert all(seed in TRAINING_SEEDS for seed in seeds)
    runs, choosing, rescoring = (Plan.of_run(seed, 1_000_000).env_seed for seed in (999, SELECTION_SEED, RESCORE_SEED))
    assert runs.max() < TRAINING_SEEDS.start < TRAINING_SEEDS.stop <= choosing.min()
    assert not np.intersect1d(choosing, rescoring).size
