"""The agents that the speed benchmarks play: the zoo's, or without the corpus untrained ones of the same kind."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from evalkit.checkpoints.load import load_checkpoint
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings
from tests.conftest import CORPUS

PONG = "PongNoFrameskip-v4"
ZOO_NAMES = {"HalfCheetah-v4": "HalfCheetah-v3", "LunarLander-v3": "LunarLander-v2"}

gymnasium.register_envs(ale_py)


@dataclass
class Agent:
    env_id: str
    path: Path
    model: PPO
    statistics: RunningMeanStd | None = None

    def vector_env(self, count, processes=False):
        """SB3's vector env, as the agent needs it."""
        kind = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}} if processes else {}
        if self.env_id == PONG:
            return VecFrameStack(make_atari_env(PONG, count, seed=0, **kind), 4)
        # SB3 asks for a render mode by default, and LunarLander then simulates its exhaust too.
        env = make_vec_env(self.env_id, count, seed=0, env_kwargs={"render_mode": None}, **kind)
        if self.statistics is not None:
            env = VecNormalize(env, training=False, norm_reward=False)
            env.obs_rms = self.statistics
        return env

    def plain_actor(self):
        """The function that somebody would write by hand: a batch of observations to a batch of actions."""
        policy, space = self.model.policy, self.model.action_space
        network = torch.nn.Sequential(*policy.mlp_extractor.policy_net, policy.action_net)
        if self.env_id == PONG:
            return torch.inference_mode()(
                lambda frames: network(policy.features_extractor(torch.from_numpy(frames) / 255)).argmax(1).numpy()
            )

        @torch.inference_mode()
        def act(observations):
            if self.statistics is not None:
                observations = np.clip(
                    (observations - self.statistics.mean) / np.sqrt(self.statistics.var + 1e-8), -10, 10
                )
            output = network(torch.as_tensor(observations, dtype=torch.float32)).numpy()
            return output.argmax(1) if space.shape == () else output.clip(space.low, space.high)

        return act


def load_agent(env_id, scratch):
    """The zoo's PPO agent for ``env_id``. The zoo has none for Pong, which gets an untrained CNN."""
    name = ZOO_NAMES.get(env_id, env_id)
    path = CORPUS / "zoo" / "ppo" / f"{name}_1" / f"{name}.zip"
    if not path.exists():
        agent = Agent(env_id, Path(scratch, f"{name}.zip"), None)
        agent.model = PPO("CnnPolicy" if env_id == PONG else "MlpPolicy", agent.vector_env(1), seed=0, device="cpu")
        agent.model.save(agent.path)
        return agent
    env = gymnasium.make(env_id)
    # The zoo's files pickle the old gym's spaces and their schedules, none of which acting needs.
    stand_ins = {"observation_space": env.observation_space, "action_space": env.action_space}
    stand_ins |= {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}
    with warnings.catch_warnings(action="ignore"):
        agent = Agent(env_id, path, PPO.load(path, custom_objects=stand_ins, device="cpu"))
    task = Task(env_id, env.observation_space, env.action_space)
    if normalizer := load_checkpoint(PolicySettings(path=str(path))).build(task).normalizer:
        agent.statistics = RunningMeanStd(shape=env.observation_space.shape)
        agent.statistics.mean, agent.statistics.var = normalizer.mean.numpy(), normalizer.scale.numpy() ** 2 - 1e-8
    return agent
