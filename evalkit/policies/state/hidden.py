"""Gives each episode a fresh policy, with no copy of the policy.

Between calls the user's objects are always as they were given. What a call changes in them is set aside for its slot,
and written back for that slot's next call.
"""

import gc
import inspect
import pickle
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import IOBase
from time import perf_counter
from typing import Any

import numpy as np

from evalkit._util.errors import InputError, Notice, RunError
from evalkit.policies.state.reach import Reach
from evalkit.policies.state.watchers import Container, Generator, Names, Watcher

Changes = list[tuple[Watcher, Any]]

# What is looked at around every call: no object past the first cost, and all within the second.
_CHEAP, _CHEAP_IN_ALL = 200, 2000
# All else is looked at on the first few calls, and then for this share of the time.
_FIRST_CALLS, _SHARE_OF_TIME = 3, 0.02

SAME_DRAWS = Notice(
    "policy_samples",
    "The policy has a seeded random generator of its own, and starts afresh in each episode, so every episode gets the "
    "same draws. If it is made with no seed, evalkit seeds it anew for each step of each episode.",
)
UNSEEDED_DRAWS = Notice(
    "unrepeatable",
    "The policy draws now and then from a random generator of its own, so its episodes will not repeat.",
)


def reset_of(policy: Any) -> Callable[[], Any] | None:
    """The ``reset`` of a policy, or of the object whose method it is, if that needs no argument."""
    reset = getattr(getattr(policy, "__self__", policy), "reset", None)
    try:
        inspect.signature(reset).bind()  # type: ignore[arg-type]
    except TypeError:
        return None
    except ValueError:  # it is compiled
        return reset if len(getattr(getattr(reset, "schema", None), "arguments", ())) <= 1 else None
    return reset


def _contents(opaque: Any) -> list[Any]:
    """A ``functools.cache`` pickles as its name, but shows the garbage collector what it holds."""
    return gc.get_referents(opaque) if hasattr(type(opaque), "cache_info") else [opaque]


def _hash_of_pickle(value: Any) -> int | None:
    try:
        return hash(pickle.dumps(value))
    except Exception:
        return None


class HiddenState:
    """Of ``network``, which is or calls the user's ``policy``.

    Args:
        renew: Makes the policy anew, in place. It is used only for state that cannot be set aside.

    Attributes:
        is_seen: A call has changed something.
        current: What the next call goes on from, and then what it left. None: the start of an episode.
        one_at_a_time: As for ``Policy``.
    """

    def __init__(self, network: Any, policy: Any, renew: Callable[[], None] | None = None) -> None:
        self._reset, self._renew, self._begin = reset_of(policy), renew, reset_of(policy)
        reach = Reach([network, policy], policy)
        self._opaque = reach.opaque if reach.codes else []
        self._often: list[Watcher] = []
        self._seldom, spent = reach.weights, 0
        for watcher in reach.watchers:
            is_cheap = watcher.cost <= _CHEAP and spent + watcher.cost <= _CHEAP_IN_ALL
            (self._often if is_cheap else self._seldom).append(watcher)
            spent += watcher.cost * is_cheap
        self._tables = [each for each in self._seldom if isinstance(each, Container) and each.cost > _CHEAP][:_CHEAP]
        self._suspects: list[Watcher] = []
        self._loaded: list[tuple[Names, dict[str, Any], list[Watcher]]] = []
        self._drawn_from: list[Generator] = []
        self._calls, self._due = 0, 0.0
        self.current: Changes | None = None
        self.is_playing = self.is_seen = self.one_at_a_time = False
        self.warnings: set[str] = set()
        has_iterator = any(isinstance(each, Iterator) and not isinstance(each, IOBase) for each, _ in self._opaque)
        if has_iterator or (self._opaque and self._reset):
            self.expect_opaque_state()

    @property
    def has_reset(self) -> bool:
        return self._reset is not None

    def look_for_opaque_state(self, call: Callable[[], Any]) -> None:
        """``call`` repeats one observation. That leaves scratch space as it was, and a state's pickle otherwise."""
        call()
        before, again = self._pickles(), self._pickles()
        if any(before):
            call()
            if any(
                first == second != third for first, second, third in zip(before, again, self._pickles(), strict=False)
            ):
                self.expect_opaque_state()

    def _pickles(self) -> list[int | None]:
        return [_hash_of_pickle(part) for each, _ in self._opaque[:_CHEAP] for part in _contents(each)]

    def expect_opaque_state(self) -> bool:
        """Turn to the policy's own means of starting afresh. False if it has nothing in which to hide any state.

        Raises:
            InputError: It has no such means.
        """
        if not self._opaque or self.one_at_a_time:
            return False
        if self._reset:
            self.one_at_a_time = True
        elif self._renew and self._begin is None and not all(outlives for _, outlives in self._opaque):
            self._begin, self._opaque = self._renew, [pair for pair in self._opaque if pair[1]]
            if any(isinstance(each, Iterator) and not isinstance(each, IOBase) for each, _ in self._opaque):
                self.expect_opaque_state()
        else:
            kinds = sorted({type(each).__name__ for each, _ in self._opaque})
            raise InputError(
                f"the policy keeps state where evalkit cannot set it aside, in one of: {', '.join(kinds)}",
                "Give it a reset() method, or name as module:factory a function that makes all of it anew.",
            )
        self.is_seen = True
        return True

    def catch_up(self) -> None:
        """Before a step. What has changed since the last one was not the policy's doing, and stays."""
        self.is_playing = True
        for watcher in [*self._often, *self._suspects]:
            if watcher.differs():
                watcher.rebase()
        for table in self._tables:
            if table.has_grown():
                table.rebase()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Around one call of the policy. Its output may be part of its state, so copy that within the block."""
        for watcher, contents in self.current or ():
            watcher.write(contents)
        try:
            for generator in self._drawn_from:
                generator.seed(int(np.random.randint(2**32)))  # evalkit seeds that one for each step
            if self.current is None and self._begin and (self.is_seen or not self.is_playing):
                self._begin()
            yield
        finally:
            changes = self._changes()
            self.is_seen = self.is_seen or bool(changes)
            self.current = changes if self.is_playing else None

    def has_changed(self) -> bool:
        """Within ``lent``: whether a further call would not find the policy as the last one did."""
        return any(watcher.differs() for watcher in self._often)

    def _changes(self) -> Changes:
        self._calls += 1
        self._watch_closely([table for table in self._tables if table.has_grown()])
        if self._calls <= _FIRST_CALLS or perf_counter() > self._due:
            self._look_at_the_rest()
        if any(watcher.differs() for watcher in self._suspects):
            raise RunError(
                "it changes a large array or table of its own only now and then, which showed too late to give each "
                "episode its own. Have it make that object anew in a reset() method"
            )
        changes = [(watcher, watcher.take()) for watcher in self._often if watcher.differs()]
        if self._calls <= _FIRST_CALLS:
            changes = self._keeping_models(changes)
        for generator in [watcher for watcher, _ in changes if isinstance(watcher, Generator)]:
            if not generator.is_loose:
                self.warnings.add(SAME_DRAWS)
                continue
            changes = [change for change in changes if change[0] is not generator]
            if self.is_playing and generator not in self._drawn_from:
                self._often.remove(generator)
                generator.seed(secrets.randbits(32))  # forked workers would share its numbers
                self.warnings.add(UNSEEDED_DRAWS)
            elif generator not in self._drawn_from:
                self._drawn_from.append(generator)
        return changes

    def _keeping_models(self, changes: Changes) -> Changes:
        """A model that the first call loads is no state, and stays, unless the next calls change it."""
        for names, change in list(changes) if self._calls == 1 else ():
            if isinstance(names, Names) and (reach := Reach.of_models(change)):
                self._loaded.append((names, names.keep(change), reach.watchers + reach.weights))
                changes = [each for each in changes if each[0] is not names]
        for entry in [each for each in self._loaded if any(watcher.differs() for watcher in each[2])]:
            self._loaded.remove(entry)
            entry[0].keep(entry[1])
            self.is_seen = True
        if self._calls == _FIRST_CALLS:
            self._seldom += [watcher for *_, watchers in self._loaded for watcher in watchers]
        return changes

    def _look_at_the_rest(self) -> None:
        started = perf_counter()
        changed = [watcher for watcher in self._seldom if watcher.differs()]
        self._due = started + (perf_counter() - started) / _SHARE_OF_TIME
        if not self.is_playing:
            self._watch_closely(changed)
            return
        for watcher in changed:  # the environment may have done it
            self._seldom.remove(watcher)
            watcher.rebase()
            self._suspects.append(watcher)

    def _watch_closely(self, watchers: list[Any]) -> None:
        if watchers:
            self._often += watchers
            self._seldom = [each for each in self._seldom if each not in watchers]
            self._tables = [each for each in self._tables if each not in watchers]
