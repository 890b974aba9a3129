"""A model's two compiled entry points, bound to its arrays."""

from collections.abc import Callable
from typing import Any

from isoline.kernels.jit import bind


class EntryPoints:
    """`one` takes an event and `many` a block. Each is bound, and so compiled, when it is first used."""

    one: Callable[..., Any]
    many: Callable[..., Any]

    def point_at(self, step_one: Any, step_many: Any, *arguments: Any) -> None:
        """From now on, call these functions with `arguments` first."""
        self._steps, self._arguments = (step_one, step_many), arguments
        self.one, self.many = self._bind_one, self._bind_many

    def _bind_one(self, *rest: Any) -> Any:
        self.one = bind(self._steps[0], *self._arguments, rest=rest)
        return self.one(*rest)

    def _bind_many(self, *rest: Any) -> Any:
        self.many = bind(self._steps[1], *self._arguments, rest=rest)
        return self.many(*rest)
