"""One instance of a game, with both of PettingZoo's APIs behind one, and played as its own loops play it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from evalkit.envs.backends.gymnasium.gym_compat import as_score

# PettingZoo's own games come inside these, so they are part of the game.
_PLAIN_WRAPPERS = {
    "AssertOutOfBoundsWrapper",
    "CaptureStdoutWrapper",
    "ClipOutOfBoundsWrapper",
    "OrderEnforcingWrapper",
    "TerminateIllegalWrapper",
    "aec_to_parallel_wrapper",
    "parallel_to_aec_wrapper",
}


class Outcome(NamedTuple):
    """What has come of an agent's latest move, or of the game so far if it has made none."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the game itself."""
    inner = next(filter(None, map(getattr(env, "__dict__", {}).get, ("env", "aec_env"))), None)
    is_wrapper = type(env).__name__ in _PLAIN_WRAPPERS or any(
        kind.__module__.startswith(("supersuit.", "pettingzoo.utils.wrappers.")) for kind in type(env).__mro__
    )
    return [env, *layers_of(inner)] if is_wrapper and inner is not None else [env]


def added_wrappers(env: Any) -> list[Any]:
    """Those that may change what is observed or paid, the outermost first."""
    return [layer for layer in layers_of(env)[:-1] if type(layer).__name__ not in _PLAIN_WRAPPERS]


class Table:
    """Agents go by their names, which are their ids as text.

    Attributes:
        movers: The agents that are to move now. None are, once the game is over.
        news: For the agents that the latest call told anything of.
        returns: So far, of each agent that has taken part. With ``raw_rewards``, beneath any added wrappers.
        truncated: The latest agents to leave were cut short.
        rewards_differ: In some game, those wrappers changed a return.
    """

    def __init__(self, env: Any, raw_rewards: bool) -> None:
        self.env = env
        self.movers: list[str] = []
        self.news: dict[str, Outcome] = {}
        self.returns: dict[str, float] = {}
        self.truncated = self.rewards_differ = False
        self._takes_turns = hasattr(env, "agent_iter")
        self._ids: dict[str, Any] = {}
        self._paid = self.returns
        self._metered: Any = None
        if raw_rewards and (added := added_wrappers(env)):
            beneath = layers_of(added[-1])[1]
            if getattr(beneath, "possible_agents", None) == getattr(env, "possible_agents", None):
                self._metered, self._step, self._own_step = beneath, beneath.step, vars(beneath).get("step")
                vars(beneath)["step"] = self._metered_step

    def reset(self, seed: int, options: dict[str, Any] | None) -> None:
        first = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        self.returns, self._ids = {}, {}
        self._paid = self.returns if self._metered is None else {}
        if self._takes_turns:
            self._next_turn()
        else:
            self._note(first[0], {}, {}, {}, first[1])

    def step(self, actions: Mapping[str, Any]) -> None:
        """Takes an action for each of the movers."""
        if self._takes_turns:
            self.env.step(actions[self.movers[0]])
            self._next_turn()
        else:
            self._note(*self.env.step({self._ids[name]: action for name, action in actions.items()}))
        if not self.movers and self._metered is not None:
            gaps = (abs(paid - self.returns.get(name, 0.0)) / max(1.0, abs(paid)) for name, paid in self._paid.items())
            self.rewards_differ |= any(gap > 1e-5 for gap in gaps)

    def cut_short(self) -> None:
        """In a game of turns, agents are owed what they have earned since their last."""
        for agent in self.env.agents if self._takes_turns else ():
            if str(agent) not in self.movers:
                _pay(self._paid, str(agent), self.env._cumulative_rewards[agent])
        self.movers, self.truncated = [], True

    def release(self) -> None:
        """Undo what has been done to the environment."""
        if self._metered is not None:
            del vars(self._metered)["step"]
            vars(self._metered).update({"step": self._own_step} if self._own_step else {})

    def _next_turn(self) -> None:
        env, self.news, self.movers = self.env, {}, []
        while env.agents and not self.movers:
            name, (observation, reward, terminated, truncated, info) = str(env.agent_selection), env.last()
            if name in self.news and (terminated or truncated):
                raise RuntimeError(f"{name} has finished, and is still among the agents after step(None)")
            self.news[name] = Outcome(observation, _pay(self._paid, name, reward), terminated, truncated, info or {})
            self.returns.setdefault(name, 0.0)
            if terminated or truncated:
                env.step(None)
            else:
                self.movers = [name]
        self._note_ending()

    def _note(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> None:
        before, self._ids = self._ids, {str(agent): agent for agent in self.env.agents}
        self.news, infos = {}, infos or {}
        for name, agent in (before | self._ids).items():
            reward = _pay(self._paid, name, rewards.get(agent, 0.0))
            ends = terminations.get(agent, False), truncations.get(agent, False)
            self.news[name] = Outcome(observations.get(agent), reward, *ends, infos.get(agent) or {})
            self.returns.setdefault(name, 0.0)
        for agent, reward in rewards.items():  # one that has left may still share in its team's
            if str(agent) not in self.news:
                _pay(self._paid, str(agent), reward)
                self.returns.setdefault(str(agent), 0.0)
        goes_on = any(not (self.news[name].terminated or self.news[name].truncated) for name in self._ids)
        self.movers = list(self._ids) if goes_on else []
        self._note_ending()

    def _note_ending(self) -> None:
        # After an illegal move, PettingZoo sets both flags.
        self.truncated = not self.movers and any(each.truncated and not each.terminated for each in self.news.values())

    def _metered_step(self, action: Any) -> Any:
        result = self._step(action)
        for agent, reward in (self._metered.rewards if hasattr(self._metered, "agent_iter") else result[1]).items():
            if reward:
                _pay(self.returns, str(agent), reward)
        return result


def _pay(returns: dict[str, float], name: str, reward: Any) -> float:
    score = as_score(reward)
    returns[name] = returns.get(name, 0.0) + score
    return score
