"""Files that TorchRL itself writes here, against its own actors and transforms."""

import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from tensordict.nn import (
    InteractionType,
    NormalParamExtractor,
    TensorDictModule,
    TensorDictSequential,
    set_interaction_type,
)
from torch import nn
from torchrl.checkpoint import Checkpoint, StateDictCheckpointAdapter
from torchrl.data import Bounded, OneHot
from torchrl.envs import Compose, ObservationNorm, VecNorm, VecNormV2
from torchrl.modules import (
    MLP,
    ActorValueOperator,
    AdditiveGaussianModule,
    DistributionalQValueActor,
    OrnsteinUhlenbeckProcessModule,
    ProbabilisticActor,
    TanhNormal,
    ValueOperator,
)
from torchrl.objectives import SACLoss

from evalkit.checkpoints.discovery import checkpoints_in
from evalkit.policies.task import Task
from tests.checkpoints.helpers import CONTINUOUS, OBSERVATIONS, VECTORS, assert_acts_like, decide, load, mlp

SETTINGS = {"activation": "tanh", "squash": "tanh"}


def tanh_normal_actor(inputs=5, key="observation"):
    net = nn.Sequential(MLP(inputs, 4, num_cells=[16, 16]), NormalParamExtractor())
    bounds = {side: torch.tensor(getattr(CONTINUOUS.action_space, side)) for side in ("low", "high")}
    module = TensorDictModule(net, [key], ["loc", "scale"])
    return ProbabilisticActor(module, ["loc", "scale"], distribution_class=TanhNormal, distribution_kwargs=bounds)


def acting(actor, transform=lambda data: data):
    def action(observation):
        with set_interaction_type(InteractionType.DETERMINISTIC):
            return actor(transform(TensorDict(observation=observation, batch_size=len(observation))))["action"]

    return action


@pytest.mark.parametrize("container", ["archive", "directory"])
@pytest.mark.parametrize("payload", ["directory", "archive", "consolidated", "torch"])
def test_every_kind_of_checkpoint_is_read(container, payload, tmp_path):
    actor, path = tanh_normal_actor(), tmp_path / "run"
    checkpoint = Checkpoint(format=container, optimizer=torch.optim.Adam(actor.parameters()), config={"seed": 1})
    checkpoint.register("policy", actor, adapter=StateDictCheckpointAdapter(payload))
    checkpoint.save(path)
    assert checkpoints_in(tmp_path) == ([path], [])
    assert_acts_like(load(path, CONTINUOUS, **SETTINGS), acting(actor))


def test_sampling_uses_the_extractor_s_scale(save):
    actor = tanh_normal_actor()
    policy = load(save(actor.state_dict()), Task("Toy-v0", VECTORS, CONTINUOUS.action_space, False), **SETTINGS)
    expected = actor(TensorDict(observation=OBSERVATIONS, batch_size=64))
    output = decide(policy, noise=torch.full((64, 2), 0.5).double()).output
    torch.testing.assert_close(output, torch.cat([expected["loc"], expected["scale"]], 1).detach())


@pytest.mark.parametrize("activated", [True, False])
def test_a_trunk_shared_with_the_value_operator(activated, save):
    trunk = TensorDictModule(MLP(5, 16, num_cells=[16], activate_last_layer=activated), ["observation"], ["hidden"])
    both = ActorValueOperator(
        trunk, tanh_normal_actor(16, "hidden"), ValueOperator(MLP(16, 1, num_cells=[16]), ["hidden"])
    )
    assert_acts_like(load(save(both.state_dict()), CONTINUOUS, **SETTINGS), acting(both.get_policy_operator()))


def test_a_distributional_actor_has_its_atoms_first(save):
    net, support = MLP(5, (11, 3), num_cells=[16]), torch.linspace(-5, 5, 11)
    nn.init.normal_(net[-1].weight)
    actor = DistributionalQValueActor(net, support, in_keys=["observation"], spec=OneHot(3))
    assert_acts_like(load(save(actor.state_dict()), activation="tanh"), acting(actor))


def trained(kind, keys, data):
    if kind in ("affine", "standard"):
        parts = [(data[key].mean(0), data[key].std(0) + 0.1, [key]) for key in keys]
        return Compose(*(ObservationNorm(*part, standard_normal=kind == "standard") for part in parts))
    norm = VecNorm(keys, new_api=False) if kind == "vecnorm" else VecNormV2(keys)
    for row in data:
        norm._step(row, row.clone())
    return Compose(norm.freeze())


def applied(transforms, data):
    return torch.stack([transforms._step(row, row.clone()) for row in data])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["affine", "standard", "vecnorm", "vecnorm_v2"])
def test_a_saved_normaliser_is_applied(kind, tmp_path):
    actor = tanh_normal_actor()
    transforms = trained(kind, ["observation"], TensorDict(observation=OBSERVATIONS + 1, batch_size=64))
    Checkpoint(format="archive", policy=actor, env=transforms).save(tmp_path / "run")
    assert_acts_like(
        load(tmp_path / "run", CONTINUOUS, **SETTINGS), acting(actor, lambda data: applied(transforms, data))
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["standard", "vecnorm", "vecnorm_v2"])
def test_each_key_gets_its_own_statistics_and_a_constant_feature_stays_finite(kind, save):
    observations = {"angle": OBSERVATIONS[:, :2], "speed": torch.cat([OBSERVATIONS[:, 2:4], torch.zeros(64, 1)], 1)}
    net, data = mlp(5, 16, 2), TensorDict(observations, batch_size=64)
    transforms = trained(kind, list(observations), data)
    space = spaces.Dict({key: spaces.Box(-9, 9, part.shape[1:]) for key, part in observations.items()})
    path = save({"actor": net.state_dict(), "env": transforms.state_dict()})
    policy = load(path, Task("Toy-v0", space, CONTINUOUS.action_space), activation="tanh", squash="none")
    normalized = applied(transforms, data)
    assert_acts_like(policy, lambda _: net(torch.cat([normalized["angle"], normalized["speed"]], 1)), observations)


@pytest.mark.parametrize("saved_in", [AdditiveGaussianModule, OrnsteinUhlenbeckProcessModule, SACLoss])
def test_exploration_noise_and_stacked_q_networks_are_left_out(save, saved_in):
    network, spec = mlp(5, 8, 4), Bounded(-1, 1, (2,))
    body = TensorDictModule(nn.Sequential(network, NormalParamExtractor()), ["observation"], ["loc", "scale"])
    actor = ProbabilisticActor(body, ["loc", "scale"], spec=spec, distribution_class=TanhNormal)
    if saved_in is SACLoss:
        whole = SACLoss(actor, ValueOperator(MLP(7, 1, num_cells=[8]), ["observation", "action"]))
    else:
        whole = TensorDictSequential(actor, saved_in(spec=spec))
    policy = load(save(whole.state_dict()), CONTINUOUS, activation="tanh", squash="none")
    assert_acts_like(policy, lambda x: network(x)[:, :2])
