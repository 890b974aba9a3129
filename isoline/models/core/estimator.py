"""What the estimators share: options that read as attributes, and a `clone` that keeps what it learned."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel

from isoline.models.state import Saveable


class Estimator(Saveable):
    """river reads each argument back by its name. Setting one calls `retune`, so it is never ignored."""

    _options: Any
    retunable: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, options: type[BaseModel] | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        for name in options.model_fields if options else ():
            setattr(cls, name, _option(name))

    def retune(self, **options: Any) -> None:
        """Change options and keep all that was learned. Raises `ValueError` for one that cannot change."""
        for name, value in options.items():
            if name not in type(self._options).model_fields:
                raise ValueError(f"{name} is not an option of {type(self).__name__}")
            if name not in self.retunable and value != getattr(self, name):
                others = f", as {', '.join(self.retunable)} can" if self.retunable else ""
                raise ValueError(f"{name} cannot change once the model is made{others}: make a new one")

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        if not include_attributes:
            return super().clone(new_params)  # type: ignore[misc]
        copy = self.from_bytes(self.to_bytes())
        copy.retune(**new_params or {})
        return copy

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self.retunable)


def _option(name: str) -> property:
    def read(self: Estimator) -> Any:
        value = getattr(self._options, name)
        # A copy, since changing it would do nothing. river cannot inspect an empty tuple.
        return list(value) if isinstance(value, tuple) else dict(value) if isinstance(value, dict) else value

    return property(read, lambda self, value: self.retune(**{name: value}))
