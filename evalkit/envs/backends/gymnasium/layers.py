"""Looks at the layers of a user's environment, and listens in on them, without putting anything between two."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium

# What gymnasium.make adds. They change no observation, action or reward.
PLAIN_WRAPPERS = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)


def layers_of(env: Any) -> list[Any]:
    """The outermost first."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


class Intercept:
    """Has ``around(method, ...)`` called for one method of a layer, until ``remove``. Its copies are spared."""

    def __init__(self, layer: Any, name: str, around: Callable[..., Any]) -> None:
        self._layer, self._name, self._around = layer, name, around
        self.__wrapped__, self._own = getattr(layer, name), vars(layer).get(name)
        vars(layer)[name] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._around(self.__wrapped__, *arguments, **keywords)

    def remove(self) -> None:
        attributes = vars(self._layer)
        if attributes.get(self._name) is self:
            del attributes[self._name]
            attributes.update({} if self._own is None else {self._name: self._own})
        elif isinstance(later := attributes.get(self._name), Intercept):
            later._skip(self)

    def _skip(self, earlier: "Intercept") -> None:
        if self._own is earlier:
            self.__wrapped__, self._own = earlier.__wrapped__, earlier._own
        elif isinstance(self._own, Intercept):
            self._own._skip(earlier)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # If only the layer's attributes are being copied, they are a saved state, and will come back to it.
        return copy.deepcopy(self.__wrapped__, memo) if id(self._layer) in memo else self

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._layer, self._name)


class Listener:
    """Has ``step`` and ``reset`` see the calls that a layer gets from outside, and not those that it makes itself."""

    def __init__(self, layer: Any) -> None:
        self._is_inside = False
        self._intercepts = [Intercept(layer, "step", self._on_step), Intercept(layer, "reset", self._on_reset)]

    def step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return step(*arguments, **keywords)

    def reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return reset(*arguments, **keywords)

    def remove(self) -> None:
        for intercept in self._intercepts:
            intercept.remove()

    def _on_step(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self._hear(self.step, method, arguments, keywords)

    def _on_reset(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self._hear(self.reset, method, arguments, keywords)

    def _hear(self, own: Callable[..., Any], method: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        if self._is_inside:
            return method(*arguments, **keywords)
        self._is_inside = True
        try:
            return own(method, *arguments, **keywords)
        finally:
            self._is_inside = False
