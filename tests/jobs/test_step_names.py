import pytest
from hypothesis import given, strategies as st

from evalkit.jobs.step_names import places


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("rl_model_2000_steps.zip", 2000),
        ("epoch=3-step=1200.ckpt", 1200),
        ("epoch=3-step=1200-v1.ckpt", 1200),
        ("STEP_500K.pt", 500_000),
        ("model_1.5M.pth.tar", 1_500_000),
        ("agent_1e6.pt2", 1_000_000),
        ("step_1_200_000.pt", 1_200_000),
        ("model0007.pt", 7),
        ("model_0.pt", 0),
        ("iter_40.onnx", 40),
        ("model.40.pt", 40),
        ("ppo_CartPole-v1_seed3_2000.pt", 2000),
        ("ppo_seed_3_step_2000.pt", 2000),
        ("td3_Walker2d-v5_2000.pt", 2000),
        ("a2c_2000_reward_-475.3.pt", 2000),
        ("ppo_2000_steps_3.pt", 2000),
        ("epochs_3_steps_2000.pt", 2000),
        ("epoch_3_step_2000.pt", 2000),
        ("3_epochs_2000_steps.pt", 2000),
        ("checkpoint-2000/model.pt", 2000),
        ("2000/model.pt", 2000),
        ("seed3/model.pt", None),
        ("CartPole-v1.zip", None),
        ("best.pt", None),
        ("model_12_34.pt", None),
    ],
)
def test_the_step_is_read_from_the_path(path, step):
    assert places([path])[path].step == step


@given(st.sets(st.integers(0, 10**12), min_size=2, max_size=5), st.sampled_from(["20260101_{}.pt", "m_{}_64.pt"]))
def test_of_several_numbers_the_one_that_differs_is_the_step(steps, pattern):
    expected = {pattern.format(step): (".", step) for step in steps}
    assert places(list(expected)) == expected


@pytest.mark.parametrize(
    "runs",
    [
        [["0/m_1.pt", "0/m_2.pt", "0/best.pt"], ["1/m_1.pt"]],
        [["seed1_10.pt", "seed1_20.pt"], ["seed2_10.pt", "seed2_20.pt"]],
        [["step10_seed1.pt", "step20_seed1.pt"], ["step10_seed2.pt", "step20_seed2.pt"]],
        [["a/step_1/m.pt", "a/step_2/m.pt"], ["b/step_1/m.pt"]],
        [["epoch=1-step=10.ckpt", "epoch=2-step=20.ckpt", "last.ckpt", "best_20.ckpt"]],
    ],
)
def test_paths_fall_into_runs(runs):
    found = places([path for run in runs for path in run])
    names = [{found[path].run for path in run} for run in runs]
    assert all(len(name) == 1 for name in names)
    assert len(set.union(*names)) == len(runs)
