"""One small task in the style of each kind of batched simulator.

A ball starts somewhere on a line, and is pushed left or right by a tenth. The reward is -|position|, and reaching the
middle is a success that ends the episode. So an episode's length and return follow from its start and its actions.
"""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, OneHot, Unbounded
from torchrl.envs import EnvBase, GymWrapper, SerialEnv, StepCounter, TransformedEnv

LIMIT = 12
POSITION, PUSH = spaces.Box(-9, 9, (1,), np.float64), spaces.Discrete(2)
made = []


def moved(position, action):
    """The next position, the reward, whether that is the middle, and the effort."""
    position = position + 0.1 * (2.0 * action - 1)
    return position, -abs(position), abs(position) < 0.06, 0.5 * action


def homing(observation):
    if isinstance(observation, dict):
        observation = observation["policy"]
    return int(observation[0] < 0)


def homing_policy():
    return homing


def by_hand(start):
    """The return, length, success, effort and final position of ``homing`` from a start."""
    position, total, effort, length, is_home = start, 0.0, 0.0, 0, False
    while length < LIMIT and not is_home:
        position, reward, is_home, spent = moved(position, homing([position]))
        total, effort, length = total + reward, effort + spent, length + 1
    return total, length, bool(is_home), effort, position


class Ball(gymnasium.Env):
    observation_space, action_space = POSITION, PUSH

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = (options or {}).get("shift", 0) + self.np_random.uniform(-1.6, 1.6), 0
        return np.array([self.position]), {}

    def step(self, action):
        self.position, reward, is_home, effort = moved(self.position, int(action))
        self.steps += 1
        info = {"success": bool(is_home), "effort": effort or 0, "kpi": {"pair": np.array([1.0, effort])}}
        return np.array([self.position]), reward, bool(is_home), self.steps >= LIMIT, info


def sync(num_envs, mode="NextStep"):
    made.append(num_envs)
    return SyncVectorEnv([Ball] * num_envs, autoreset_mode=mode)


def same_step(num_envs=1):
    return sync(num_envs, "SameStep")


def disabled(num_envs):
    return sync(num_envs, "Disabled")


def of_five():
    return sync(5)


def in_processes(num_envs, row=Ball):
    return AsyncVectorEnv([row] * num_envs, context="fork")


class Arrays(VectorEnv):
    """Like Gymnasium's CartPoleVectorEnv: one generator, no list of seeds, and a mask is ignored in silence."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = POSITION, PUSH

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.observation_space, self.action_space = batch_space(POSITION, num_envs), batch_space(PUSH, num_envs)

    def starts(self):
        return self.np_random.uniform(-1.6, 1.6, self.num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps, self.over = self.starts(), np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        return self.position[:, None], {}

    def step(self, action):
        position, reward, is_home, effort = moved(self.position, action)
        over = self.over
        self.position, self.steps = np.where(over, self.starts(), position), np.where(over, 0, self.steps + 1)
        terminated, truncated = is_home & ~over, self.steps >= LIMIT
        self.over = terminated | truncated
        info = {"success": terminated, "effort": effort}
        return self.position[:, None], np.where(over, 0, reward), terminated, truncated, info


class SameStarts(Arrays):
    """Puts back each row's first state at every reset, as Brax's training wrapper does."""

    def starts(self):
        return np.linspace(-1.5, 1.55, self.num_envs)


class SeededWhenMade(Arrays):
    """Like a pool of EnvPool's."""

    def __init__(self, num_envs, seed=42):
        super().__init__(num_envs)
        self.own = np.random.default_rng(seed)

    def starts(self):
        return self.own.uniform(-1.6, 1.6, self.num_envs)


class Tensors(gymnasium.Env):
    """What the stand-ins for Isaac Lab and ManiSkill share. They draw from torch's global generator."""

    def __init__(self, num_envs):
        self.num_envs, self.single_action_space = num_envs, PUSH
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(PUSH, num_envs)
        self.position, self.clock = torch.zeros(num_envs, dtype=torch.float64), torch.zeros(num_envs, dtype=torch.long)

    def restart(self, rows):
        self.position[rows] = 3.2 * torch.rand(len(rows), dtype=torch.float64) - 1.6
        self.clock[rows] = 0

    def move(self, action):
        assert isinstance(action, torch.Tensor)
        self.position[:], reward, is_home, effort = moved(self.position, action.double())
        self.clock += 1
        return reward, is_home, self.clock >= LIMIT, {"success": is_home, "effort": effort}


class IsaacLike(Tensors):
    """Observations in groups and in buffers that are written again, resets within the step, extras that stay, a mean
    in place of flags, clocks that start at random, and one instance at a time."""

    single_observation_space = spaces.Dict(policy=POSITION, critic=spaces.Box(-9, 9, (2,), np.float64))
    max_episode_length, is_open = LIMIT, False

    def __init__(self, num_envs=4096, compute_final_obs=True, mode=AutoresetMode.SAME_STEP):
        assert not IsaacLike.is_open, "a simulation context exists already"
        IsaacLike.is_open = True
        super().__init__(num_envs)
        self.episode_length_buf, self.extras, self.compute_final_obs = self.clock, {}, compute_final_obs
        self.metadata = {"autoreset_mode": mode} if mode else {}

    def observe(self):
        return {"policy": self.position[:, None], "critic": self.position[:, None].repeat(1, 2)}

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self.restart(torch.arange(self.num_envs))
        self.clock[:] = torch.randint(LIMIT, (self.num_envs,))
        return self.observe(), self.extras

    def step(self, action):
        reward, terminated, truncated, info = self.move(action)
        self.extras |= info | {"log": {"success_rate": terminated.float().mean()}}
        if len(rows := (terminated | truncated).nonzero()[:, 0]):
            if self.compute_final_obs:
                self.extras["final_obs"] = {key: values.clone() for key, values in self.observe().items()}
            self.restart(rows)
        return self.observe(), reward, terminated, truncated, self.extras

    def close(self):
        IsaacLike.is_open = False


class ManiSkillLike(Tensors):
    """Takes a seed for each row but heeds the first alone, and never resets by itself."""

    single_observation_space = POSITION

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed[0] if isinstance(seed, list) else seed)
        self.restart((options or {}).get("env_idx", torch.arange(self.num_envs)))
        return self.position[:, None].clone(), {}

    def step(self, action):
        reward, terminated, truncated, info = self.move(action)
        return self.position[:, None].clone(), reward, terminated, truncated, info


class ManiSkillVectorLike(VectorEnv):
    """Resets within the step, and keeps what that replaces under the older names."""

    single_observation_space, single_action_space = POSITION, PUSH

    def __init__(self, num_envs):
        self.inner, self.num_envs = ManiSkillLike(num_envs), num_envs
        self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space
        self.reset = self.inner.reset

    def step(self, action):
        observation, reward, terminated, truncated, info = self.inner.step(action)
        if (over := terminated | truncated).any():
            final = {"final_observation": observation, "final_info": info, "_final_info": over}
            observation, _ = self.inner.reset(options={"env_idx": over.nonzero()[:, 0]})
            blank = {key: torch.where(over, torch.zeros_like(values), values) for key, values in info.items()}
            info = blank | final
        return observation, reward, terminated, truncated, info


class TorchRLBall(EnvBase):
    """Keeps its state to itself, and its reset ignores the mask."""

    def __init__(self, shape):
        super().__init__(batch_size=shape)
        numbers = Unbounded((*shape, 1), dtype=torch.float64)
        flags = Categorical(2, (*shape, 1), dtype=torch.bool)
        self.observation_spec = Composite(observation=numbers, success=flags, shape=shape)
        self.action_spec, self.reward_spec = OneHot(2, (*shape, 2)), numbers

    def _set_seed(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def _reset(self, tensordict):
        self.position = 3.2 * torch.rand(*self.batch_size, 1, dtype=torch.float64, generator=self.generator) - 1.6
        return TensorDict(observation=self.position, success=self.position > 9, batch_size=self.batch_size)

    def _step(self, tensordict):
        self.position, reward, is_home, effort = moved(self.position, tensordict["action"][..., 1:].double())
        flags = dict.fromkeys(("success", "terminated", "done"), is_home)
        return TensorDict(observation=self.position, reward=reward, effort=effort, **flags, batch_size=self.batch_size)


def torchrl(num_envs):
    return TransformedEnv(TorchRLBall([num_envs]), StepCounter(LIMIT))


def torchrl_grid():
    return TransformedEnv(TorchRLBall([2, 3]), StepCounter(LIMIT))


def serial(num_envs, row=lambda: GymWrapper(Ball())):
    return SerialEnv(num_envs, row)
