"""A grammar of the ways in which people write environments. Each choice is a piece of one module's source."""

from hypothesis import strategies as st

# Where random numbers come from: (in the constructor, in reset, a draw).
CHANCE = {
    "np_random": ("", "", "self.np_random.random()"),
    "own generator": ("", "self.rng = random.Random(seed)", "self.rng.random()"),
    "numpy's global": ("", "np.random.seed(seed)", "np.random.rand()"),
    "python's global": ("", "random.seed(seed)", "random.random()"),
    "torch's global": ("", "torch.manual_seed(seed)", "float(torch.rand(()))"),
    "module's generator": ("", "SHARED_RNG.seed(seed)", "SHARED_RNG.random()"),
    "a space's sample": ("", "self.dice.seed(seed)", "float(self.dice.sample()[0])"),
    "constructor's generator": ("self.levels = np.random.default_rng(5)", "", "self.levels.random()"),
    "global seeded by constructor": ("np.random.seed(5)", "", "np.random.rand()"),
    "first seed only": ("self.once = None", "self.once = self.once or random.Random(seed)", "self.once.random()"),
    "levels in turn": ("self.turns = itertools.cycle([0.1, 0.9, 0.4, 0.6, 0.2])", "", "next(self.turns)"),
}
PLACES = {"attribute": "self.x", "module": "WORLD['x']", "class": "Cart.x", "default argument": "self.scratch['x']"}
# What outlasts a reset, as a term of the reward.
CARRIED = {
    "nothing": "0",
    "wear": "0.01 * self.steps_ever",
    "last action": "0.1 * float(self.before[0])",
    "curriculum": "(self.resets > 5)",
    "late in an episode": "(self.t > 10) * self.resets",
}
OBSERVATIONS = {
    "new": "return np.float32(values)",
    "one buffer": "self.buffer[:] = values; return self.buffer",
    "the module's buffer": "BUFFER[:] = values; return BUFFER",
}
ACTIONS = {"read": "", "scaled in place": "action *= 0.5"}
WRAPPERS = ("Windy", "Blurred", "Repeat", "Smoothed", "Warmup", "Doubled", "Foresight", "Typed", "Lenient", "Logged")

SOURCE = """
import copy, itertools, random
import gymnasium as gym, numpy as np, torch

WORLD, SHARED_RNG, BUFFER = {{}}, random.Random(), np.zeros(2, np.float32)


class Cart(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    dice = gym.spaces.Box(0, 1, (1,))

    def __init__(self, scratch={{}}):
        self.scratch, self.buffer, self.wind = scratch, np.zeros(2, np.float32), 0.0
        self.steps_ever, self.resets, self.before = 0, 0, [0]
        {start[0]}
        {noise[0]}

    def look(self):
        values = [{x}, self.t / 10]
        {observation}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        {start[1]}
        {noise[1]}
        self.t, self.resets = 0, self.resets + 1
        {x} = 2 * {start[2]} - 1
        self.end = 12 + int(3 * abs({x}))
        return self.look(), {{}}

    def step(self, action):
        {action}
        {x} += 0.2 * float(action[0]) + self.wind + 0.1 * {noise[2]}
        reward = -abs({x}) - {carried}
        self.t, self.steps_ever, self.before = self.t + 1, self.steps_ever + 1, action
        return self.look(), reward, self.t >= self.end, False, {{}}


class Windy(gym.Wrapper):
    def reset(self, **given):
        self.env.wind = 0.1
        return self.env.reset(**given)


class Blurred(gym.ObservationWrapper):
    def observation(self, observation):
        observation += np.float32(0.1 * self.np_random.random())
        return observation


class Repeat(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action.copy())
        if first[2] or first[3]:
            return first
        observation, reward, *rest = self.env.step(action)
        return observation, first[1] + reward, *rest


class Smoothed(gym.ActionWrapper):
    level = 0

    def action(self, action):
        self.level = (self.level + action) / 2
        return self.level.copy()


class Warmup(gym.Wrapper):
    def reset(self, **given):
        self.env.reset(**given)
        return self.env.step(np.float32([0.5]))[0], {{}}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Foresight(gym.Wrapper):
    def step(self, action):
        ahead = copy.deepcopy(self.env).step(action.copy())[0]
        return self.env.step(action if abs(ahead[0]) < 1 else -action)


class Typed(gym.ActionWrapper):
    def action(self, action):
        return action if type(self.env) is Cart else action / 2


class Lenient(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or observation[0] > 1.2, truncated, info


class Logged(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def step(self, action):
        self.log.append(self.env.step(action))
        return self.log[-1]


def make():
    env = Cart()
    for wrapper in [{inside}]:
        env = wrapper(env)
    return {limited}
"""


def mostly(usual, choices):
    """A draw has only a few odd habits, so that one does not hide the others."""
    return st.just(usual) | st.sampled_from(list(choices))


ENVIRONMENTS = st.fixed_dictionaries(
    {
        "start": mostly("np_random", CHANCE),
        "noise": mostly("np_random", CHANCE),
        "place": mostly("attribute", PLACES),
        "carried": mostly("nothing", CARRIED),
        "observation": mostly("new", OBSERVATIONS),
        "action": mostly("read", ACTIONS),
        "inside": st.lists(st.sampled_from(WRAPPERS), max_size=2),
        "outside": st.lists(st.sampled_from(WRAPPERS), max_size=1),
        "inner limit": st.sampled_from([None, 6]),
        "given as": st.sampled_from(["name", "id", "function", "instance"]),
    }
)


def env_source(habits):
    limit = habits["inner limit"]
    return SOURCE.format(
        start=CHANCE[habits["start"]],
        noise=CHANCE[habits["noise"]],
        x=PLACES[habits["place"]],
        carried=CARRIED[habits["carried"]],
        observation=OBSERVATIONS[habits["observation"]],
        action=ACTIONS[habits["action"]],
        inside=", ".join(habits["inside"]),
        limited=f"gym.wrappers.TimeLimit(env, {limit})" if limit else "env",
    )
