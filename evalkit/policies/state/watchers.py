"""Each watcher notices a change in one object, and can set that change aside and bring it back, in place."""

import operator
import pickle
import random
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch

_ABSENT: Any = object()
_BYTES_A_UNIT = 256


class Watcher:
    """Remembers the object's own contents, not those of the objects in it.

    Attributes:
        cost: About how many references ``differs`` compares.
    """

    cost = 1

    def __init__(self, watched: Any) -> None:
        self.watched = watched
        self.rebase()

    def rebase(self) -> None:
        """Take the object as it is now for its start."""
        self.start = self.read()

    def take(self) -> Any:
        """Put the object back to its start. ``write`` brings back what this gives."""
        now = self.read()
        self.write(self.start)
        return now

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, contents: Any) -> None:
        raise NotImplementedError

    def differs(self) -> bool:
        raise NotImplementedError


class Container(Watcher):
    """A list, deque, set, bytearray or dict."""

    def read(self) -> list[Any]:
        self.cost = len(self.watched)
        return [*self.watched, *self.watched.values()] if isinstance(self.watched, dict) else list(self.watched)

    def write(self, contents: list[Any]) -> None:
        self.watched.clear()
        if isinstance(self.watched, dict):
            for key, value in zip(contents, contents[len(contents) // 2 :], strict=False):
                self.watched[key] = value
        elif isinstance(self.watched, set):
            self.watched.update(contents)
        else:
            self.watched.extend(contents)

    def differs(self) -> bool:
        now = self.read()
        return len(now) != len(self.start) or not all(map(operator.is_, now, self.start))

    def has_grown(self) -> bool:
        return len(self.watched) * (1 + isinstance(self.watched, dict)) != len(self.start)


class Names(Watcher):
    """Variables or attributes. Only those that changed are set aside, since others may be somebody else's to change.

    Args:
        get: Gives them all as a mapping.
        put: ``put(name, value)``, where ``_ABSENT`` deletes one.
        unread: The names that don't matter.
    """

    def __init__(self, get: Callable[[], Mapping[str, Any]], put: Callable[..., None], unread: Collection[str]) -> None:
        self._put, self._unread = put, unread
        super().__init__(get)
        self.cost = len(self.start)

    def read(self) -> dict[str, Any]:
        return dict(self.watched())

    def take(self) -> dict[str, Any]:
        changes = self._changes()
        self.write({name: self.start.get(name, _ABSENT) for name in changes})
        return changes

    def keep(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Make these part of the start, and give the changes that would undo that."""
        before = {name: self.start.get(name, _ABSENT) for name in changes}
        self.write(changes)
        self.rebase()
        return before

    def write(self, contents: dict[str, Any]) -> None:
        for name, value in contents.items():
            self._put(name, value)

    def differs(self) -> bool:
        now = self.watched()
        if len(now) == len(self.start) and all(map(operator.is_, now.values(), self.start.values())):
            return False
        return bool(self._changes())

    def _changes(self) -> dict[str, Any]:
        now, start = self.watched(), self.start
        names = (name for name in {*now, *start} if name not in self._unread)
        return {
            name: now.get(name, _ABSENT)
            for name in names
            if not _same(now.get(name, _ABSENT), start.get(name, _ABSENT))
        }

    @classmethod
    def of_dict(
        cls, variables: dict[str, Any], unread: Collection[str], only: Collection[str] | None = None
    ) -> "Names":
        def put(name: str, value: Any) -> None:
            if value is _ABSENT:
                variables.pop(name, None)
            else:
                variables[name] = value

        if only is None:
            return cls(lambda: variables, put, unread)
        return cls(lambda: {name: variables.get(name, _ABSENT) for name in only}, put, unread)

    @classmethod
    def of_object(cls, owner: Any, unread: Collection[str], only: Collection[str] | None = None) -> "Names":
        def get() -> Mapping[str, Any]:
            return vars(owner) if only is None else {name: attribute(owner, name) for name in only}

        def put(name: str, value: Any) -> None:
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)

        return cls(get, put, unread)


def attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return _ABSENT


def _same(first: Any, second: Any) -> bool:
    """TorchScript makes a new Python object each time that a number or a list of its own is read."""
    return first is second or (type(first) is type(second) and type(first) in (int, float) and first == second)


class Array(Watcher):
    def read(self) -> np.ndarray:
        self.cost = 1 + self.watched.nbytes // _BYTES_A_UNIT
        return np.array(self.watched)

    def write(self, contents: np.ndarray) -> None:
        self.watched[...] = contents

    def differs(self) -> bool:
        return np.asarray(self.watched).tobytes() != self.start.tobytes()


class Table(Watcher):
    """A pandas DataFrame or Series."""

    def read(self) -> Any:
        self.cost = 100 + self.watched.size // 32
        return self.watched.copy()

    def write(self, contents: Any) -> None:
        self.watched.__setstate__(contents.copy().__getstate__())

    def differs(self) -> bool:
        return not self.watched.equals(self.start)


class Tensor(Watcher):
    def read(self) -> torch.Tensor:
        self.cost = 64 + self.watched.nbytes // _BYTES_A_UNIT
        return self.watched.detach().clone()

    def write(self, contents: torch.Tensor) -> None:
        with torch.inference_mode():
            if self.watched.shape == contents.shape:
                self.watched.copy_(contents)
                return
        self.watched.data = contents.clone()

    def differs(self) -> bool:
        now = self.watched
        if now.shape != self.start.shape or now.dtype != self.start.dtype:
            return True
        return not torch.equal(now, self.start) and not bool(
            ((now == self.start) | (now != now) & (self.start != self.start)).all()
        )


class Generator(Watcher):
    """A source of random numbers.

    Attributes:
        is_loose: A fresh policy would not draw the same numbers from it again.
    """

    cost = 100
    KINDS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)

    def __init__(self, generator: Any, outlives_the_policy: bool) -> None:
        super().__init__(generator)
        bits = getattr(generator, "_bit_generator", None)
        entropy = getattr(getattr(bits, "seed_seq", None), "entropy", 0)
        is_unseeded = isinstance(entropy, int) and entropy >= 2**64  # the system gives 128 bits
        self.is_loose = (
            outlives_the_policy or is_unseeded or (isinstance(generator, random.Random) and not _is_seeded(generator))
        )

    def read(self) -> bytes:
        own = self.watched
        if isinstance(own, np.random.Generator):
            return pickle.dumps(own.bit_generator.state)
        state: Any = own.getstate() if isinstance(own, random.Random) else own.get_state()
        return pickle.dumps(state.numpy() if isinstance(own, torch.Generator) else state)

    def write(self, contents: bytes) -> None:
        own, state = self.watched, pickle.loads(contents)
        if isinstance(own, np.random.Generator):
            own.bit_generator.state = state
        elif isinstance(own, random.Random):
            own.setstate(state)
        else:
            own.set_state(torch.from_numpy(state) if isinstance(own, torch.Generator) else state)

    def differs(self) -> bool:
        return self.read() != self.start

    def seed(self, seed: int) -> None:
        own = self.watched
        if isinstance(own, np.random.Generator):
            own.bit_generator.state = type(own.bit_generator)(seed).state
        elif isinstance(own, torch.Generator):
            own.manual_seed(seed)
        else:
            own.seed(seed)


def _is_seeded(generator: random.Random) -> bool:
    """Whether it is as a 32-bit seed leaves it. Python keeps no seed, so this undoes the Mersenne Twister's mixing."""
    state = generator.getstate()
    words, constant = state[1], int(np.random.RandomState(19650218).get_state()[1][10])  # type: ignore[index]
    ninth, tenth = (((words[i] + i) ^ (words[i - 1] ^ words[i - 1] >> 30) * 1566083941) % 2**32 for i in (9, 10))
    return random.Random((tenth - (constant ^ (ninth ^ ninth >> 30) * 1664525)) % 2**32).getstate() == state
