import base64
import contextlib
import os
import pickle
import shutil
import warnings
import zipfile

import numpy as np
import pytest
import torch
from stable_baselines3 import SAC

from evalkit._util.errors import InputError
from tests.checkpoints.sb3.models import (
    TORQUES,
    Noise,
    assert_acts_like,
    build,
    edit,
    load,
    make_model,
    normalized_model,
    saved,
    task_of,
)

ENV = Noise(action_space=TORQUES)


@pytest.fixture(scope="module")
def model():
    return make_model(env=ENV, learning_rate=lambda remaining: 0.001 * remaining)


def dropping(prefix):
    return lambda weights: [weights.pop(key) for key in list(weights) if key.startswith(prefix)]


def test_schedules_and_optimisers_are_never_decoded(model, tmp_path):
    def corrupt(data):
        for field in ("lr_schedule", "learning_rate", "clip_range", "policy_class", "ep_info_buffer"):
            data[field] = {**(data[field] or {}), ":serialized:": "not a pickle"}

    with warnings.catch_warnings(action="error"):
        policy = build(edit(saved(model, tmp_path), corrupt), ENV)
    assert_acts_like(policy, model)
    assert not policy.warnings


def test_a_space_from_the_old_gym_package_is_read_with_its_own_kind_of_generator(tmp_path):
    generator = b"cgym.utils.seeding\nRandomNumberGenerator._generator_ctor\n)R"
    space = base64.b64encode(b"cgym.spaces.discrete\nDiscrete\n)\x81}(Vn\nI4\nV_np_random\n" + generator + b"ub.")
    path = edit(
        saved(make_model(), tmp_path), lambda data: data["action_space"].update({":serialized:": space.decode()})
    )
    assert load(path).action_space == Noise().action_space


def test_a_pickled_space_cannot_run_code(model, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    trap = {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}
    with pytest.raises(InputError, match="mkdir"):
        load(edit(saved(model, tmp_path), lambda data: data["action_space"].update(trap)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_any_missing_actor_tensor_or_layer_is_an_error(algorithm, model, tmp_path):
    model = model if algorithm == "ppo" else make_model(SAC, env=ENV, policy_kwargs={"net_arch": [3, 3]})
    keys = [key for key in model.policy.state_dict() if "value" not in key and not key.startswith("critic")]
    assert len(keys) >= 7
    for prefix in {*keys, *(key.removesuffix("weight") for key in keys)}:
        with pytest.raises(InputError, match=r"lacks the tensor|net_arch has"):
            load(edit(saved(model, tmp_path), weights=dropping(prefix)))


def test_an_actor_tensor_of_the_wrong_shape_is_damage_and_no_misfit(model, tmp_path):
    path = edit(saved(model, tmp_path), weights=lambda weights: weights.update({"action_net.weight": torch.ones(2, 5)}))
    with pytest.raises(InputError, match="damaged"):
        load(path)


def test_a_tensor_without_a_place_is_never_dropped(model, tmp_path):
    with pytest.raises(InputError, match="obs_mean"):
        load(edit(saved(model, tmp_path), weights=lambda weights: weights.update(obs_mean=torch.ones(3))))


def test_a_broken_critic_changes_no_action(model, tmp_path):
    path = edit(saved(model, tmp_path), weights=lambda weights: weights.update({"value_net.weight": torch.ones(7, 7)}))
    assert_acts_like(build(path, ENV), model)
    with pytest.raises(InputError, match="the critic of"):
        load(path).build_critic(task_of(ENV))


def test_a_zip_that_was_unpacked_and_zipped_again_in_a_folder_loads(model, tmp_path):
    shutil.unpack_archive(saved(model, tmp_path), tmp_path / "model")
    assert_acts_like(build(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "model"), ENV), model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["model.zip", "data", "policy.pth", "vecnormalize.pkl", "config.yml"])
def test_cut_and_flipped_bytes_give_a_clean_error_or_a_policy(target, tmp_path):
    path = saved(normalized_model(ENV), tmp_path, statistics="vecnormalize.pkl")
    (tmp_path / "config.yml").write_text("!!python/object/apply:collections.OrderedDict\n- - - normalize\n    - true\n")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in ("data", "policy.pth")}
    original, random, refused = members.get(target) or (tmp_path / target).read_bytes(), np.random.default_rng(0), 0
    for trial in range(40):
        damaged = bytearray(original[: random.integers(1, len(original))] if trial % 4 == 0 else original)
        for position in random.integers(len(damaged), size=3):
            damaged[position] ^= 1 << random.integers(7)
        if target in members:
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in {**members, target: bytes(damaged)}.items():
                    archive.writestr(name, content)
        else:
            (tmp_path / target).write_bytes(damaged)
        refused += 1
        with contextlib.suppress(InputError):
            load(path).build(task_of(ENV))
            refused -= 1
    assert refused >= 10
