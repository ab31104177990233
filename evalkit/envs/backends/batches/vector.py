"""A batch with Gymnasium's interface: a VectorEnv, or a plain Env of tensors such as Isaac Lab's and ManiSkill's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from evalkit._util.errors import InputError, Notice
from evalkit.core.spaces import Tree, leaves, map_tree, supported_space
from evalkit.envs.backends.batches.beneath import Absent, another_row, keep_fractions, rows_differ, stack_of, watch_rows
from evalkit.envs.backends.batches.infos import Infos, Part, by_key, on_host
from evalkit.envs.backends.batches.simulator import RawRewards, Simulator, Stepped
from evalkit.envs.backends.gymnasium.layers import Intercept
from evalkit.envs.backends.gymnasium.normalizers import parts_of
from evalkit.envs.backends.gymnasium.several import attribute_of
from evalkit.envs.rows import write_row
from evalkit.settings.env import EnvSettings
from evalkit.tensors.global_rng import CPU, seed_generators

_CLOCKS_ZEROED = Notice(
    "uneven_limits",
    "The simulator starts its rows at random points of their time limit. They were set back to 0, so that every "
    "episode is whole.",
)
_MAY_CLIP = Notice(
    "raw_rewards",
    "ALE's vector environment clips rewards unless it is made with reward_clipping=False, and no reward here lay "
    "beyond ±1. env.backend=ale plays a game with evaluation's settings.",
)
_LIVES_LEFT = Notice(
    "raw_rewards",
    "Episodes ended with lives left. If the vector environment was made with episodic_life=True, a return is that of "
    "one life and not of a game. env.backend=ale plays whole games.",
)


class VectorSimulator(Simulator):
    """Every row is stepped, whatever the autoreset mode. Those that nobody plays get an idle action, or a stand-in."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self._stack, self._options = stack_of(env), settings.options
        self._core = core = self._stack[-1]
        self.name = "vector" if isinstance(env, VectorEnv) else "tensors"
        size = int(attribute_of(env, "num_envs"))
        super().__init__(size, *_row_spaces(env, size), env)
        mode = getattr(core, "autoreset_mode", None) or (getattr(env, "metadata", None) or {}).get("autoreset_mode")
        self._mode = AutoresetMode(mode) if mode else None
        is_gymnasiums = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        self.final_observations = True if is_gymnasiums or self._mode not in (None, AutoresetMode.SAME_STEP) else None
        self.is_plain_python = type(core).__module__.startswith("gymnasium.")
        self._is_ale = type(core).__module__.startswith("ale_py.")
        self._absent = Absent(env.single_observation_space) if type(env) is SyncVectorEnv else None
        self._has_begun = False
        self._finished = np.zeros(size, bool)
        self._raw, self._scores_raw = RawRewards(), settings.raw_rewards
        self._read_limits()
        if settings.raw_rewards:
            self._require_unclipped()
            self.warnings.update([_MAY_CLIP] * self._is_ale)
        if is_gymnasiums:
            self._core = watch_rows(self, self._stack, settings.raw_rewards)
            self.on_close.callback(keep_fractions(self._core).remove)
        if len(self._stack) > 1:
            self.on_close.callback(Intercept(self._core, "step", self._noting_step).remove)

    def start(self, rows: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Infos]:
        mask, for_all = np.zeros(self.size, bool), np.full(self.size, seeds[0])
        mask[rows], for_all[rows] = True, seeds
        mask |= not self._has_begun
        given = for_all[mask] if self._is_ale else np.where(mask, for_all, None).tolist()  # type: ignore[call-overload]
        return self._reset(rows, given, mask)

    def start_all(self, seed: int) -> tuple[Tree, Infos]:
        seed_generators(seed, self.device or CPU)  # many draw from them, and not all seed them
        started = self._reset(self.all_rows, seed, np.ones(self.size, bool))
        if (clock := getattr(self._core, "episode_length_buf", None)) is not None and clock.any():  # Isaac Lab's
            clock[:] = 0
            self.warnings.add(_CLOCKS_ZEROED)
        return started

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        if self._mode is AutoresetMode.DISABLED and self._finished.any():
            self._restart_finished(rows)
        self._raw.steps = 0
        step = partial(self._absent.step_beside, self.env, rows) if self._absent else self.env.step
        self._observation, reward, terminated, truncated, info = step(self.for_all_rows(rows, action))
        reward = self.column(reward, float, "rewards")
        terminated, truncated = self.column(terminated, bool, "flags"), self.column(truncated, bool, "flags")
        self._finished = has_ended = terminated | truncated
        self.skips_frames |= self._raw.steps > 1
        if self._raw.steps and self._scores_raw:
            reward = self._raw.in_place_of(reward, rows, self.warnings)
        info = by_key(info)
        if self._is_ale and self._scores_raw:
            self.warnings.difference_update([_MAY_CLIP] * bool(np.abs(reward).max() > 1))
            if self._mode is not AutoresetMode.SAME_STEP and (info.get("lives", 0) * terminated).any():
                self.warnings.add(_LIVES_LEFT)
        if len(rows) < self.size:
            reward, terminated, truncated, has_ended = reward[rows], terminated[rows], truncated[rows], has_ended[rows]
        observation, infos = self.observations(self._observation, rows), Infos.of(info, self.size, rows)
        if infos.parts and has_ended.any():
            observation, infos = self._with_endings(observation, infos, np.flatnonzero(has_ended))
        return Stepped(observation, reward, terminated, truncated, infos)

    def action_masks(self) -> np.ndarray:
        if isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            return np.stack(self._core.call("action_masks"))
        return on_host(attribute_of(self.env, "action_masks")())

    def parts(self) -> list[Any]:
        core = self._stack[-1]
        if isinstance(core, AsyncVectorEnv):
            with another_row(core, core.env_fns[0]) as row:
                return [*self._stack, *parts_of(row)]
        return [*self._stack, *(part for row in getattr(core, "envs", ()) for part in parts_of(row))]

    def rows_differ(self) -> bool | None:
        if isinstance(core := self._stack[-1], SyncVectorEnv | AsyncVectorEnv):
            return rows_differ(core)
        return False if self._is_ale else None

    def _reset(self, rows: np.ndarray, seed: Any, mask: np.ndarray) -> tuple[Tree, Infos]:
        options = self._options | ({} if mask.all() else {"reset_mask": mask})
        observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        first = next(leaves(map_tree(lambda _, values: values, self.observation_space, observation)))
        self.device = first.device if isinstance(first, torch.Tensor) else None
        self._has_begun, self._finished, self._observation = True, self._finished & ~mask, observation
        return self.observations(observation, rows), Infos.of(by_key(info), self.size, rows)

    def _restart_finished(self, running: np.ndarray) -> None:
        """A simulator that resets nothing by itself may refuse to step until they have been."""
        before = map_tree(lambda values: on_host(values).copy(), self.observations(self._observation, running))
        after = self._reset(running, None, self._finished)[0]
        is_trusted = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        if not is_trusted and not all(map(np.array_equal, leaves(before), map(on_host, leaves(after)))):
            raise InputError('its autoreset is disabled, and options={"reset_mask": ...} changed the other rows too')

    def _with_endings(self, observation: Tree, infos: Infos, ended: np.ndarray) -> tuple[Tree, Infos]:
        """If it has reset these rows already, their own last observations and infos are in the info."""
        [(info, _, rows, at)] = infos.parts
        final = info.get("final_obs", info.get("final_observation"))
        if final is not None:
            self.final_observations = True
            observation = map_tree(lambda part: part.clone() if self.keeps_tensors else part.copy(), observation)
            if isinstance(final, np.ndarray) and final.dtype == object:
                for position in ended:
                    write_row(observation, position, final[rows[position]])
            else:
                map_tree(
                    lambda own, new: own.__setitem__(ended, new), observation, self.observations(final, rows[ended])
                )
        elif self._mode is AutoresetMode.SAME_STEP:
            self.final_observations = False
        if (last := info.get("final_info")) is not None:
            others = np.delete(at, ended)
            parts = [Part(last, self.size, rows[ended], ended)] if isinstance(last, Mapping) else []
            parts = parts or [Part(last[rows[each]], 1, at[:1], at[[each]]) for each in ended]
            infos = Infos(len(rows), [Part(info, self.size, rows[others], others), *parts])
        return observation, infos

    def _noting_step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = step(*arguments, **keywords)
        if np.prod(np.shape(result[1])) == self.size:  # or else a wrapper weighs its parts
            terminated, truncated = (self.column(flags, bool, "flags") for flags in result[2:4])
            self._raw.add(self.column(result[1], float, "rewards"), terminated | truncated)
        return result

    def _read_limits(self) -> None:
        core = self._core
        spec = core.get_attr("spec")[0] if isinstance(core, SyncVectorEnv | AsyncVectorEnv) else None
        known = [core, spec or getattr(core, "spec", None), getattr(getattr(core, "spec", None), "config", None)]
        names = "max_episode_steps", "max_episode_length", "_max_episode_steps"
        limits = (getattr(each, name, None) for each in (*self._stack, *known) for name in names)
        self.time_limit = next((int(each) for each in limits if isinstance(each, int | np.integer) and each > 0), None)
        self.reward_threshold = getattr(known[1], "reward_threshold", None)

    def _require_unclipped(self) -> None:
        config = getattr(self._core, "config", None) if hasattr(self._core, "all_env_ids") else None  # EnvPool's
        for name in (name for name in ("reward_clip", "episodic_life") if config and config.get(name)):
            raise InputError(
                f"the pool was made with {name}=True, so its returns are not the game's scores",
                "Leave that out, or use env.backend=envpool. env.raw_rewards=false scores what it gives.",
            )


def _row_spaces(env: Any, size: int) -> tuple[Space, Space]:
    """Those of one row. A plain Env may have them, or its own may be either one row's or the batch's."""
    single = [attribute_of(env, f"single_{name}_space") for name in ("observation", "action")]
    own = [env.observation_space, env.action_space]
    if isinstance(env, gymnasium.Wrapper) and env.observation_space != env.unwrapped.observation_space:
        single[0] = None
    if None in single:
        given = next(leaves(map_tree(lambda _, values: values, own[0], env.reset(seed=0)[0])))
        is_batch = len(next(leaves(own[0])).shape) == given.ndim
        single = [known or (_one_row(each) if is_batch else each) for known, each in zip(single, own, strict=True)]
    observation, action = map(supported_space, single)
    if isinstance(observation, spaces.Dict) and {"policy", "critic"} <= observation.keys():  # Isaac Lab's groups
        observation = spaces.Dict([(key, part) for key, part in observation.items() if key != "critic"])
    return observation, action


def _one_row(space: Any) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _one_row(part)) for key, part in space.items()])
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec[0]) if space.nvec.ndim > 1 else spaces.Discrete(space.nvec[0])
    if isinstance(space, spaces.Box):
        return spaces.Box(np.asarray(space.low[0]), np.asarray(space.high[0]), dtype=space.dtype.type)
    return space
