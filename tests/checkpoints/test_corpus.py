"""The contract that every reader keeps, on checkpoints that the libraries and people's own scripts wrote."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from evalkit._util.import_folders import importable
from evalkit.checkpoints.discovery import checkpoints_in
from evalkit.core.spaces import map_tree
from tests.checkpoints.helpers import load, printed_code, printed_command, returns_of, task_of


def cases(**names):
    return [f"{folder}/{name}" for folder, text in names.items() for name in text.split()]


# Listed, not found, so that without the corpus each shows as skipped.
NEEDING_SETTINGS = cases(
    libraries="cleanrl_ppo_continuous compiled_safetensors custom_class_state_dict dataparallel_fp16 lightning_ckpt "
    "pickled_custom_class prt_rl_ppo sequential_state_dict skrl_ppo tianshou_dqn tianshou_ppo torchrl_checkpoint "
    "torchrl_tanhnormal training_checkpoint",
    more_libraries="brax_params flax_msgpack keras_weights rl_games_discrete rsl_rl_2_plain rsl_rl_3_normalised "
    "rsl_rl_6_gru",
    homemade="beta_heads c51_no_atoms gru_cell keras_h5_weights pickled_tuple_with_filter ppo_tanh_hidden "
    "stats_clipped stats_in_json tanh_unscaled",
)
CASES = NEEDING_SETTINGS + cases(
    libraries="cleanrl_c51 cleanrl_ppo cleanrl_sac cleanrl_td3 export_pt2_dynamic onnx_dynamic onnx_sb3 "
    "pickled_sequential sb3_checkpoint_series sb3_dict_obs sb3_discrete_obs sb3_maskable_ppo sb3_recurrent_ppo "
    "torchscript_logits",
    more_libraries="d3rlpy_continuous d3rlpy_discrete keras_dqn keras_functional keras_h5 qtable_course_pickle "
    "qtable_dict qtable_npy rl_games_continuous rl_games_lstm rllib_dqn rllib_module_only rllib_ppo_continuous "
    "rllib_ppo_discrete rllib_ppo_lstm rllib_sac rsl_rl_2_normalised rsl_rl_3_lstm rsl_rl_6_beta rsl_rl_6_normalised "
    "rsl_rl_jit_mlp rsl_rl_jit_recurrent rsl_rl_onnx_mlp rsl_rl_onnx_recurrent sample_factory_mlp sample_factory_rnn "
    "sb3_her",
    homemade="keras_h5_model prelu q_table_pkl",
)
WITH_A_FUNCTION = cases(homemade="linear_object_npz numpy_dict_mlp q_table_binned_npy")
NEEDING_THEIR_LIBRARY = {
    "more_libraries/sbx_ppo": "sbx.PPO.load(",
    "more_libraries/sbx_sac": "sbx.SAC.load(",
    "more_libraries/brax_orbax": "policy.activation=silu",
}
ON_FRAMES, CRITIC = cases(homemade="conv_dueling critic_only")


@pytest.fixture
def case(request, corpus, cli, tmp_path, monkeypatch):
    """A case's expectations, and the arguments that run it from a copy of its folder."""
    monkeypatch.chdir(shutil.copytree(corpus / request.param, tmp_path / "case", copy_function=shutil.copyfile))
    Path.cwd().chmod(0o700)
    expected = json.loads(Path("expected.json").read_text())
    kwargs = [f"env.kwargs.{key}={value}" for key, value in expected["env_kwargs"].items()]
    arguments = [f"env={expected['env_id']}", *kwargs, f"policy={expected['file']}", f"out={tmp_path / 'out'}"]
    return expected | {"arguments": [*arguments, "workers=1", "--json"]}


def assert_scores(ran, case):
    returns = returns_of(ran)
    assert [episode["length"] for episode in ran.json["episodes"]] == case["lengths"][: len(returns)]
    assert returns == pytest.approx(case["returns"][: len(returns)], abs=1e-2)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_episodes_match_the_saving_library(case, cli):
    assert_scores(cli("run", *case["arguments"], *case["settings"], f"episodes={len(case['returns'])}"), case)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_actions_match_the_saving_library(case):
    with importable(os.getcwd()):  # noqa: PTH109
        task = task_of(case["env_id"], **case["env_kwargs"])
    settings = yaml.safe_load("\n".join(case["settings"]).replace("policy.", "").replace("=", ": ")) or {}
    policy, probe = load(case["file"], task, **settings), case["probe"]
    memory = policy.initial_memory(1)
    for step, observation in enumerate(probe["observations"]):
        batch = map_tree(lambda leaf, part: np.array([part], leaf.dtype), task.observation_space, observation)
        mask = np.array([probe["action_masks"][step]], bool) if "action_masks" in probe else None
        with torch.no_grad():
            decision = policy.act(batch, memory, mask=mask)
        memory = decision.memory if probe.get("sequential") else memory
        np.testing.assert_allclose(decision.action[0], probe["actions"][step], atol=1e-5)


@pytest.mark.parametrize("case", NEEDING_SETTINGS, indirect=True)
def test_without_its_settings_the_suggested_command_is_right_or_has_to_be_filled_in(case, cli):
    refused = cli("run", *case["arguments"], "episodes=2")
    assert refused.code == 2
    pasted = cli(*printed_command(refused.err))
    if "still to be filled in" in pasted.err:
        pasted = cli(*printed_command(refused.err, *case["settings"]))
    assert_scores(pasted, case)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_inspect_describes_it_and_asks_for_no_more_than_is_needed(case, cli):
    trust = [setting for setting in case["settings"] if setting.startswith("policy.trust")]
    facts = cli("inspect", case["file"], *trust, "--json").json
    assert facts["parameters"] > 0 and facts["architecture"]
    assert facts["unknown"].keys() - {"env"} <= {setting.partition("=")[0] for setting in case["settings"]}
    assert facts["command"].startswith("evalkit run ")


@pytest.mark.parametrize("case", WITH_A_FUNCTION, indirect=True)
def test_the_function_that_is_printed_for_loose_arrays_scores_right(case, cli):
    refused = cli("run", *case["arguments"], *case["settings"], "episodes=3")
    assert refused.code == 2 and "damaged" not in refused.err
    Path("my_policy.py").write_text(printed_code(refused.err))
    assert_scores(cli(*printed_command(refused.err)), case)


@pytest.mark.parametrize(("case", "way_out"), NEEDING_THEIR_LIBRARY.items(), indirect=["case"])
def test_what_only_its_library_opens_is_refused_with_code(case, way_out, cli):
    refused = cli("run", *case["arguments"])
    assert refused.code == 2 and way_out in refused.err and case["file"] in printed_code(refused.err)
    compile(printed_code(refused.err), "printed", "exec")


@pytest.mark.slow
@pytest.mark.parametrize("case", [ON_FRAMES], indirect=True)
def test_convolutions_under_any_names(case, cli):
    assert_scores(cli("run", *case["arguments"], *case["settings"], "episodes=3"), case)


@pytest.mark.parametrize("case", [CRITIC], indirect=True)
def test_a_critic_is_not_scored_in_silence(case, cli):
    assert "named like a critic" in cli("run", *case["arguments"], *case["settings"], "episodes=1").err


@pytest.mark.parametrize("folder", ["more_libraries", "homemade"])
def test_a_search_finds_each_checkpoint_once(folder, corpus):
    files = {path.parent / json.loads(path.read_text())["file"] for path in corpus.glob(f"{folder}/*/expected.json")}
    found = checkpoints_in(corpus / folder)
    assert {*found.checkpoints, *found.left_out} == files
    assert {path.name for path in found.left_out} <= {"linear.npz", "expert.pkl"}


def test_every_case_of_the_corpus_is_listed(corpus):
    folders = ("libraries", "more_libraries", "homemade")
    found = {f"{folder}/{path.parent.name}" for folder in folders for path in corpus.glob(f"{folder}/*/expected.json")}
    assert found == {*CASES, *WITH_A_FUNCTION, *NEEDING_THEIR_LIBRARY, ON_FRAMES, CRITIC}
