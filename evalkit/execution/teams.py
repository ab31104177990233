"""Loads the players of a game of several agents, and seats them."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import flatdim
from gymnasium.vector.utils import batch_space
from tensordict.nn import TensorDictModuleBase

from evalkit._util.errors import InputError, Notice, code_of
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.load import load_checkpoint
from evalkit.envs.backend import Backend
from evalkit.envs.lineup import Agent, Lineup, line_up
from evalkit.execution import inputs
from evalkit.execution.spec import RunSpec
from evalkit.execution.versions import code_of_env
from evalkit.policies.fingerprint import fingerprint
from evalkit.policies.policy import Policy
from evalkit.policies.random import random_policy
from evalkit.policies.task import MisfitError, Task
from evalkit.policies.team import Squad, Team
from evalkit.results.result import PolicyInfo
from evalkit.settings.games import metrics_in
from evalkit.settings.marks import CHANGES_RECORDS, Mark, values_of
from evalkit.settings.policy import PolicySettings

_SETTING = re.compile(rf"(?<![\w./])policy(?==|\.({'|'.join(vars(PolicySettings()))})\b)")


NO_POLICY = Checkpoint(format="team", build=random_policy)
"""Stands for the policy where ``team`` has all the agents of its side. It plays none."""


class Seated(NamedTuple):
    """``others`` and ``described`` have each player but "policy"."""

    backend: Backend
    team: Policy
    others: dict[str, Checkpoint]
    described: dict[str, PolicyInfo]


def require_one_agent(spec: RunSpec, backend: Backend) -> None:
    """Refuse the settings of a game, for an environment that is none."""
    env = spec.settings.env
    for name in [*spec.settings.others, *(f"env.{key}" for key in ("agents", "random_openings") if getattr(env, key))]:
        raise InputError(f"{name} needs a game of several agents, and {backend.info['id']} has one", "Leave it out.")


def seat(spec: RunSpec, checkpoint: Checkpoint, backend: Backend, device: torch.device) -> Seated:
    """``checkpoint`` is the policy's. Raises InputError if an agent has no policy, or one that doesn't fit it."""
    settings, game = spec.settings, backend.game
    assert game
    players = ({"policy": settings.policy} if settings.policy.path or spec.model is not None else {}) | settings.others
    wrappers = {player: own.wrappers or [] for player, own in players.items()}
    lineup = line_up(game.agents, settings.env.agents, wrappers, settings.swap_seats)
    backend = game.seat(lineup)
    for name in settings.metrics.keys() & set(metrics_in(backend.info)):
        raise InputError(f"this game has a metric {name} already", f"Give metrics.{name} another name.")
    spaces: Any = backend.observation_space, backend.action_space
    roles = {role: Agent(spaces[0][role]["observation"], spaces[1][role]) for role in lineup.players}
    squads, others, described, assumptions, warnings = list[Squad](), {}, {}, list[str](), list[str]()
    for player, own in players.items():
        name = own.path or f"<{type(spec.model).__name__}>"
        with _blamed(player):
            if player != "policy":
                others[player] = _read(own, spec.others.get(player), backend)
            builder = _Builder(others.get(player, checkpoint), name, backend, spec, device)
            new = builder.squads({role: roles[role] for role in roles if lineup.players[role] == player})
        squads += [squad._replace(name=f"{player}={name}") for squad in new]
        assumed = list(dict.fromkeys(text for squad in new for text in squad.policy.assumptions))
        assumptions += [_of(player, text) for text in assumed]
        warnings += [Notice(code_of(text), _of(player, text)) for squad in new for text in squad.policy.warnings]
        if player != "policy":
            described[player] = others[player].describe(name, assumed)
    _require_own_states(squads)
    team = Team(Task(backend.info["id"], spaces[0], spaces[1], settings.deterministic), squads)
    team.assumptions, team.warnings = assumptions, list(dict.fromkeys(warnings))
    if len(lineup.seatings) > 1 and len(set(map(_stem, game.agents))) > 1:
        team.assumptions.append("the sides have the same spaces, so they swap seats (swap_seats=false keeps them)")
    if "opponent" in players:
        team.warnings += _split_teams(lineup) if settings.env.agents is None else []
        against = backend.info["game"] | {"opponent": _identity(spec, players["opponent"], described["opponent"])}
        backend = replace(backend, info=backend.info | {"game": against})
    return Seated(backend, team, others, described)


class _Builder(NamedTuple):
    checkpoint: Checkpoint
    name: str
    backend: Backend
    spec: RunSpec
    device: torch.device

    def squads(self, roles: dict[str, Agent]) -> list[Squad]:
        """One for all the roles that have the same spaces, unless their policy can hold only one state."""
        squads = []
        while roles:
            agent = next(iter(roles.values()))
            alike = [role for role in roles if roles[role] == agent]
            squads.append(squad := self._squad(agent, alike))
            if squad.policy.one_at_a_time and not squad.is_joint:
                del squad.roles[1:]
            roles = {role: roles[role] for role in roles if role not in squad.roles}
        return squads

    def _squad(self, agent: Agent, roles: list[str]) -> Squad:
        """Beside a mask, a network usually reads "observation" alone, and the user's code gets what the game gives."""
        entries: list[str | None] = [None, "observation"] if agent.holds_mask else [None]
        errors = []
        for entry in entries if self.checkpoint.format in ("factory", "python") else entries[::-1]:
            try:
                return Squad(self.name, self._policy(agent, entry, roles), roles, entry)
            except InputError as error:
                errors.append(error)
        with suppress(InputError):  # TorchRL's actors for a group take an axis for its agents
            stacked = Agent(*(batch_space(space, len(roles)) for space in agent))
            policy = self._policy(stacked, None, roles[:1])
            if isinstance(getattr(policy, "source", [None])[0], TensorDictModuleBase):
                return Squad(self.name, policy, roles, is_joint=True)
        first = next((each for each in errors if not isinstance(each, MisfitError)), errors[0])
        if not isinstance(first, MisfitError):
            raise first
        hint = (
            first.hint or f"Give it the agents that it was trained as, by env.agents; team.{roles[0]}= plays that one."
        )
        message = f"{self.name} does not fit {listed(roles)} of {self.backend.info['id']}\n{first.message}"
        own, space = self.checkpoint.observation_space, agent.observation_space
        if own is not None and own.shape == (flatdim(space["observation"] if agent.holds_mask else space),):  # type: ignore[index]
            flatten = "policy.wrappers=[{_target_:gymnasium.wrappers.FlattenObservation}]"
            if own.shape != getattr(space, "shape", None) and not first.retry_with:
                raise MisfitError(message, "It looks trained on flattened observations.", [flatten])
        # What a reader suggests are Gymnasium's wrappers, which go around one agent.
        raise MisfitError(message, hint, [re.sub("^env.wrappers", "policy.wrappers", fix) for fix in first.retry_with])

    def _policy(self, agent: Agent, entry: str | None, roles: list[str]) -> Policy:
        settings, env_id = self.spec.settings, self.backend.info["id"]
        space: Any = agent.observation_space
        task = Task(env_id, space if entry is None else space[entry], agent.action_space, settings.deterministic)
        policy = self.checkpoint.build(task).prepare(self.device, settings.planned_episodes * len(roles))
        if policy.needs_mask and self.backend.game and not self.backend.game.has_masks:
            hint = 'A game gives one as the "action_mask" of an observation or an info.'
            raise InputError(f"{self.name} was trained with action masks, and {env_id} gives none", hint)
        return policy


def _read(settings: PolicySettings, model: Any, backend: Backend) -> Checkpoint:
    checkpoint = load_checkpoint(settings, backend.info["id"], model)
    recorded = checkpoint.env.get("wrappers") or "wrappers" in checkpoint.refused_env
    if recorded and settings.wrappers is None and not backend.info["wrappers"]:
        hint = (
            "Give them as policy.wrappers, or as env.wrappers if all agents have them. policy.wrappers=[] drops them."
        )
        raise InputError(f"{settings.path} records wrappers that it was trained behind", hint)
    return checkpoint


def _require_own_states(squads: list[Squad]) -> None:
    holders: dict[int, Squad] = {}
    for squad in (squad for squad in squads if squad.policy.one_at_a_time):
        source = getattr(squad.policy, "source", None)
        if (other := holders.setdefault(id(source.policy if source else squad.policy), squad)) is not squad:
            raise InputError(
                f"{squad.name} has one state, which cannot be set aside, and {other.roles[0]} and {squad.roles[0]} "
                "would share it",
                "Name a class or a factory that makes a new policy each time, as module:factory.",
            )


def _stem(agent: str) -> str:
    return re.sub(r"\d+$", "", agent)


def _split_teams(lineup: Lineup) -> list[str]:
    """Where the names come in several kinds, those of one kind are likely a team."""
    own, theirs = lineup.sides[0]
    stem = _stem(own[0])
    mates = [name for name in theirs if _stem(name) == stem]
    if not mates or set(map(_stem, lineup.players)) == {stem}:
        return []
    text = (
        f"By default the policy plays only the first agent, so {own[0]} plays against {listed(mates)}, which by name "
        f"may be of its team. 'env.agents={stem}*' puts them on one side, and env.agents={own[0]} keeps this."
    )
    return [Notice("split_team", text)]


def _identity(spec: RunSpec, settings: PolicySettings, described: PolicyInfo) -> dict[str, Any]:
    """Results against other opponents are of other tasks."""
    given = values_of(settings, CHANGES_RECORDS)
    paths = set(values_of(settings, Mark.PATH)) if described["sha256"] else set()
    paths -= {"path"} if described["format"] == "factory" else set()
    own = {name: value for name, value in given.items() if value is not None and name not in paths}
    code, files = code_of_env(settings, [])[1], inputs.file_hashes(spec.settings)
    hashes = {
        "sha256": described["sha256"] or ("opponent" in spec.others and fingerprint(spec.others["opponent"])),
        "side_files": sorted(set(described["side_files"].values()) - set(code.values())),
        "code": code,
        "files": [sha for name, sha in files.items() if name.startswith("opponent.") and inputs.is_argument(name)],
    }
    if "opponent" in spec.others and not hashes["sha256"]:
        own["unknown"] = secrets.token_hex(8)  # so that it equals no other
    return own | {name: sha for name, sha in hashes.items() if sha}


def _of(player: str, text: str) -> str:
    return text if player == "policy" else f"{player}: {_SETTING.sub(lambda _: player, text)}"


@contextmanager
def _blamed(player: str) -> Iterator[None]:
    """Say whose failure it is, and turn advice on the policy's settings to that player's."""
    try:
        yield
    except InputError as error:
        error.message = _of(player, error.message)
        error.hint, *fixes = (_SETTING.sub(lambda _: player, text) for text in (error.hint, *error.retry_with))
        error.retry_with = tuple(fixes)
        raise
