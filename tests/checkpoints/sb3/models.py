"""Real Stable-Baselines3 models to read, and the means to ask evalkit what they do."""

import io
import json
import zipfile

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from evalkit.checkpoints.load import load_checkpoint
from evalkit.core.spaces import map_tree
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

VECTOR = spaces.Box(np.float32([-3, -2, -1]), np.float32([3, 4, 5]))
IMAGE = spaces.Box(0, 255, (40, 44, 3), np.uint8)
TORQUES = spaces.Box(np.float32([-2, 0]), np.float32([1, 5]))
WIDE = spaces.Box(-50, 50, (2,))
CHOICES = spaces.Discrete(4)


class Noise(gymnasium.Env):
    """Random observations from any space, in episodes of six steps."""

    def __init__(self, observation_space=VECTOR, action_space=CHOICES):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 7 * self.np_random.random(), self.steps == 6, False, {}


def make_model(algorithm=PPO, policy="MlpPolicy", env=None, **kwargs):
    """An untrained model with its weights shaken, so that biases count and actions vary."""
    if issubclass(algorithm, OffPolicyAlgorithm):
        kwargs["buffer_size"] = 8
    elif algorithm.__name__ != "ARS":
        kwargs["policy_kwargs"] = {"ortho_init": False, **kwargs.get("policy_kwargs", {})}
    if algorithm is PPO:
        kwargs = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, **kwargs}
    model = algorithm(policy, env or Noise(), seed=0, **kwargs)
    with torch.no_grad():
        for name, tensor in model.policy.state_dict().items():
            if tensor.is_floating_point():
                spread = 1.5 / tensor[0].numel() ** 0.5 if tensor.dim() > 1 else 0.1
                tensor += spread * torch.randn_like(tensor) * (0.3 if "log_std" in name else 1)
    return model


def normalized_model(env=None, **kwargs):
    """A PPO model that has been trained for a moment behind VecNormalize."""
    env = env or Noise()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    return make_model(PPO, policy, VecNormalize(DummyVecEnv([lambda: env]), **kwargs), gamma=0.9).learn(16)


def saved(model, folder, name="model.zip", statistics=None):
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / name)
    if statistics:
        (folder / statistics).parent.mkdir(exist_ok=True)
        model.get_vec_normalize_env().save(folder / statistics)
    return folder / name


def edit(path, data=None, weights=None):
    """Rewrite a zip after ``data`` and ``weights`` have each changed their dict."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    fields, tensors, buffer = json.loads(members["data"]), torch.load(io.BytesIO(members["policy.pth"])), io.BytesIO()
    for change, content in ((data, fields), (weights, tensors)):
        if change:
            change(content)
    torch.save(tensors, buffer)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "data": json.dumps(fields), "policy.pth": buffer.getvalue()}.items():
            archive.writestr(name, content)
    return path


def load(path, **settings):
    return load_checkpoint(PolicySettings(path=str(path), **settings))


def task_of(env=None, deterministic=True):
    env = env or Noise()
    return Task("Noise-v0", env.observation_space, env.action_space, deterministic)


def build(path, env=None, deterministic=True, **settings):
    return load(path, **settings).build(task_of(env, deterministic)).prepare()


def observations(space=VECTOR, count=32):
    space.seed(1)
    return map_tree(lambda _, *values: np.stack(values), space, *(space.sample() for _ in range(count)))


def decide(policy, batch, memory=None, mask=None, seed=0):
    rows = len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
    noise = np.random.default_rng(seed).random((rows, policy.noise_size))
    with torch.no_grad():
        return policy.act(batch, policy.initial_memory(rows) if memory is None else memory, noise, mask)


def assert_acts_like(policy, model, batch=None):
    """The same actions as SB3's, which must vary for that to mean anything."""
    batch = observations(policy.task.observation_space) if batch is None else batch
    wrapper = model.get_vec_normalize_env()
    expected, _ = model.predict(wrapper.normalize_obs(batch) if wrapper else batch, deterministic=True)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(decide(policy, batch).action, expected, atol=2e-5)
