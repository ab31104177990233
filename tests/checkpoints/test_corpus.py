"""The contract that every reader keeps, on checkpoints that the libraries themselves wrote."""

import json
import os
import shlex

import numpy as np
import pytest
import torch

from evalkit._util.import_folders import importable
from evalkit.core.spaces import map_tree
from tests.checkpoints.helpers import load, task_of

# Listed, not found, so that without the corpus each shows as skipped.
NEEDING_SETTINGS = [
    "cleanrl_ppo_continuous",
    "compiled_safetensors",
    "custom_class_state_dict",
    "dataparallel_fp16",
    "lightning_ckpt",
    "pickled_custom_class",
    "prt_rl_ppo",
    "sequential_state_dict",
    "skrl_ppo",
    "tianshou_dqn",
    "tianshou_ppo",
    "torchrl_checkpoint",
    "torchrl_tanhnormal",
    "training_checkpoint",
]
CASES = [
    *NEEDING_SETTINGS,
    "cleanrl_c51",
    "cleanrl_ppo",
    "cleanrl_sac",
    "cleanrl_td3",
    "export_pt2_dynamic",
    "onnx_dynamic",
    "onnx_sb3",
    "pickled_sequential",
    "sb3_checkpoint_series",
    "sb3_dict_obs",
    "sb3_discrete_obs",
    "sb3_maskable_ppo",
    "sb3_recurrent_ppo",
    "torchscript_logits",
]


@pytest.fixture
def case(request, corpus, cli, tmp_path, monkeypatch):
    """A case's expectations, and the arguments that run it from its own folder."""
    expected = json.loads((corpus / "libraries" / request.param / "expected.json").read_text())
    monkeypatch.chdir(corpus / "libraries" / request.param)
    kwargs = [f"env.kwargs.{key}={value}" for key, value in expected["env_kwargs"].items()]
    arguments = [f"env={expected['env_id']}", *kwargs, f"policy={expected['file']}", f"out={tmp_path / 'out'}"]
    return expected | {"arguments": arguments}


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_episodes_match_the_saving_library(case, cli):
    ran = cli("run", *case["arguments"], *case["settings"], "episodes=20", "workers=1", "--json")
    assert ran.code == 0, ran.err
    assert [episode["length"] for episode in ran.json["episodes"]] == case["lengths"]
    assert [episode["return"] for episode in ran.json["episodes"]] == pytest.approx(case["returns"], abs=1e-2)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_actions_match_the_saving_library(case):
    with importable(os.getcwd()):  # noqa: PTH109
        task = task_of(case["env_id"], **case["env_kwargs"])
    settings = dict(setting.removeprefix("policy.").split("=") for setting in case["settings"])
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
def test_without_its_settings_it_is_refused_with_a_command_that_runs(case, cli):
    refused = cli("run", *case["arguments"], "episodes=1")
    assert refused.code == 2
    program, *arguments = shlex.split(refused.err.splitlines()[-1])
    asked = {argument.partition("=")[0] for argument in arguments if argument.startswith("policy.")}
    assert (program, asked) == ("evalkit", {setting.partition("=")[0] for setting in case["settings"]})
    assert cli(*arguments).code == 0


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_inspect_counts_parameters_and_asks_for_no_more_than_is_needed(case, cli):
    trust = [setting for setting in case["settings"] if setting.startswith("policy.trust")]
    facts = cli("inspect", case["file"], *trust, "--json").json
    assert facts["parameters"] > 0 and facts["architecture"]
    assert facts["unknown"].keys() - {"env"} <= {setting.partition("=")[0] for setting in case["settings"]}
    assert facts["command"].startswith("evalkit run ")


def test_every_case_of_the_corpus_is_listed(corpus):
    assert {path.parent.name for path in corpus.glob("libraries/*/expected.json")} == set(CASES)
