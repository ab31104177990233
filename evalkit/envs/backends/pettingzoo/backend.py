"""Makes and checks the game that ``env.*`` describes."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, describe_exception
from evalkit._util.import_folders import importable
from evalkit._util.imports import instantiated
from evalkit.core.spaces import supported_space
from evalkit.envs.backend import Backend, Camera, Game, Traits, describe_env
from evalkit.envs.backends.gymnasium.camera import as_frame, use_no_display
from evalkit.envs.backends.pettingzoo.agent_view import AgentView
from evalkit.envs.backends.pettingzoo.batch import GameBatch
from evalkit.envs.backends.pettingzoo.match import Rules
from evalkit.envs.backends.pettingzoo.moves import mask_in
from evalkit.envs.backends.pettingzoo.starts import UNLIKE_STARTS, Starts, position_of
from evalkit.envs.backends.pettingzoo.table import Table, added_wrappers, layers_of
from evalkit.envs.lineup import Agent, Lineup, batch_spaces, is_game
from evalkit.envs.lookup import find_env
from evalkit.envs.reset_options import ResetOptions
from evalkit.envs.wrapping import wrapper_named
from evalkit.metrics.gauge import Readers
from evalkit.settings.env import EnvSettings

_STOCK = ("pettingzoo.", "mpe2.")
# A seeded reset of these leaves nothing of the last game.
_RESET_CLEANLY = ("mpe2.", *(f"pettingzoo.classic.{name}." for name in ("connect_four", "tictactoe", "rps")))
_DEFAULT_FPS = 10


def open_backend(settings: EnvSettings, source: Any, readers: Readers | None) -> Backend:
    """With one policy for all agents. Its ``game`` seats others."""
    unmet = {"frame_skip": (settings.frame_skip or 1) > 1, "perturb": settings.perturb.active()}
    for key in (key for key, value in unmet.items() if value):
        hint = "Leave it out. SuperSuit has frame_skip_v0, sticky_actions_v0 and the like, which env.wrappers takes."
        raise InputError(f"env.{key} does not apply to a game of several agents", hint)
    maker = _Maker(settings, source, readers)
    return maker.seated(Lineup.of_all(list(maker.agents)))


class _Maker:
    def __init__(self, settings: EnvSettings, source: Any, readers: Readers | None) -> None:
        self._settings, self._readers, self._options = settings, readers, ResetOptions(settings)
        self._source: Any = find_env(str(settings.id)) if source is None else source
        self._is_shared = is_game(self._source)
        self._wrappers = list(map(wrapper_named, settings.wrappers or []))
        try:
            with importable(Path.cwd()):
                self._describe(first := self._make())
        except EvalkitError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"cannot start {settings.id or 'the game'}: {describe_exception(error)}",
                "Check env.kwargs and env.wrappers against what the game and its wrappers take.",
            ) from error
        with suppress(Exception), heartbeat.inside(heartbeat.Call.CLOSE):  # a batch warns of it
            if not self._is_shared:
                first.close()

    def seated(self, lineup: Lineup) -> Backend:
        settings, roles = self._settings, dict(self.agents)
        if lineup.seatings[1:] and not self._starts_alike and (self._is_shared or settings.instances != "fresh"):
            raise InputError(
                UNLIKE_STARTS,
                "Let reset(seed=...) alone decide who moves first and what is observed, or play one game on each seed:",
                ["swap_seats=false"],
            )
        for role, player in lineup.players.items():
            try:
                roles[role] = AgentView(roles[role], lineup.wrappers.get(player, [])).agent
            except EvalkitError:
                raise
            except Exception as error:
                hint = "They are Gymnasium's kind, around one agent. SuperSuit's go in env.wrappers."
                raise InputError(
                    f"cannot apply {player}.wrappers to {role}: {describe_exception(error)}", hint
                ) from error
        game = lineup.describe(any(agent.choices for agent in self.agents.values()))
        game["random_openings"] = settings.random_openings
        rules = Rules(settings, self.agents, lineup, self._info["max_steps"], self._starts, self._readers)
        reuses = self._is_known if settings.instances == "auto" else settings.instances != "fresh"
        return Backend(
            "pettingzoo",
            settings,
            self._info | {"game": game},
            *batch_spaces(roles),
            batch=partial(GameBatch, rules, roles, self._make, self._is_shared, reuses),
            traits=Traits(self._is_shared, is_known_safe=self._is_known),
            camera=partial(self._camera, rules, roles),
            modules=self._modules,
            game=Game(self.agents, self._masked, self.seated),
        )

    @heartbeat.inside(heartbeat.Call.CONSTRUCTOR)
    def _make(self, **more: Any) -> Any:
        kwargs = instantiated(copy.deepcopy(self._settings.kwargs)) | more
        env = self._source if self._is_shared else self._source(**kwargs)
        for wrap in self._wrappers:
            if not is_game(env := wrap.func(env, **instantiated(copy.deepcopy(wrap.keywords)))):
                raise TypeError(f"the wrapper {wrap.func} gave a {type(env).__name__}, not a game")
        return env

    def _describe(self, env: Any) -> None:
        settings, table = self._settings, Table(env, raw_rewards=False)
        table.reset(0, self._options(0))
        self.agents = {
            str(agent): Agent(*(_space_of(env, kind, agent) for kind in ("observation_space", "action_space")))
            for agent in getattr(env, "possible_agents", None) or env.agents
        }
        self._masked = any(mask_in(table.news[name], self.agents[name]) is not None for name in table.movers)
        first, self._starts = position_of(table), Starts(self.agents, self._options, settings.random_openings)
        table.reset(0, self._options(0))
        self._starts_alike = position_of(table) == first
        self._starts.require_openings(table)
        layers, creator = layers_of(env), getattr(self._source, "func", self._source)
        kinds = [base for layer in layers for base in type(layer).__mro__]
        self._modules = [str(getattr(each, "__module__", "")) for each in (creator, *kinds)]
        module, is_stock = type(layers[-1]).__module__, self._modules[0].startswith(_STOCK) and not self._is_shared
        self._is_known = is_stock and module.startswith(_RESET_CLEANLY) and not (self._wrappers or added_wrappers(env))
        limit = getattr(layers[-1], "max_cycles", None) if module.startswith(_STOCK) else None
        limit = limit and limit * (len(self.agents) if hasattr(env, "agent_iter") else 1)
        name = settings.id or getattr(env, "metadata", {}).get("name") or type(layers[-1]).__name__
        self._info = describe_env(settings, name, settings.kwargs, limit, limit, None) | self._options.describe()
        self._info["draws"] = "rgb_array" in str(getattr(layers[-1], "metadata", ""))

    def _camera(self, rules: Rules, roles: Mapping[str, Agent]) -> Camera:
        use_no_display()
        endings: list[np.ndarray] = []

        def make() -> Any:
            with suppress(TypeError):  # it takes no such argument
                return self._make(render_mode="rgb_array")
            return self._make()

        def frame() -> np.ndarray:
            drawn = batch.tables[0].env
            if getattr(inner := layers_of(drawn)[-1], "render_mode", None) != "rgb_array":
                inner.render_mode = "rgb_array"
            return as_frame(drawn.render())

        batch = GameBatch(rules, roles, make, self._is_shared, False, 1)
        try:
            batch.reset_slots(*np.zeros((2, 1), np.int64))
            frame()
        except Exception as error:
            hint = 'With render_mode="rgb_array", the render() of the game must return an RGB image.'
            raise InputError(f"cannot draw {self._info['id']}: {describe_exception(error)}", hint) from error
        batch.between_games = lambda: endings.append(frame())
        fps = getattr(batch.tables[0].env, "metadata", {}).get("render_fps") or _DEFAULT_FPS
        return Camera(batch, frame, fps, lambda: [endings.pop() for _ in endings[:]])


def _space_of(env: Any, kind: str, agent: Any) -> Any:
    return supported_space(getattr(env, kind)(agent))
