import numpy as np
import pytest

from evalkit.results.gates.checks import run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.settings.gate import GateSettings
from tests.benchmarks import return_pools
from tests.benchmarks.sequential import simulate
from tests.records import scores_of


def test_looking_again_and_again_keeps_wrong_verdicts_rare():
    passes, fails, _ = simulate(return_pools.normal(), bar=0, min_episodes=20, trials=1000)
    assert 0 < passes <= 0.05
    assert 0 < fails <= 0.05


@pytest.mark.parametrize(("bar", "rates"), [(-1, (1, 0)), (1, (0, 1))])
def test_a_policy_one_deviation_from_the_bar_is_decided_soon(bar, rates):
    passes, fails, episodes = simulate(return_pools.normal(), bar, min_episodes=20, trials=300)
    assert (passes, fails) == rates
    assert episodes <= 40


@pytest.mark.parametrize(
    ("settings", "count", "reason"),
    [
        ({"min_return": 50}, 100, "decided"),
        ({"min_return": 100}, 100, None),
        ({"min_return": 100}, 200, "cap"),
        ({"min_return": 100, "ci_width": 3}, 100, "narrow"),
        ({"ci_width": "3%"}, 100, "narrow"),
        ({"ci_width": "2%"}, 100, None),
        ({}, 100, "narrow"),
    ],
)
def test_the_reason_to_stop(settings, count, reason):
    gate = GateSettings(**settings)
    scores = scores_of("run", np.linspace(90, 110, count))  # At 100 episodes the interval is 2.3 wide.
    assert StoppingRule(gate, [100, 200]).reason_to_stop(scores.values, run_checks(gate, scores)) == reason
