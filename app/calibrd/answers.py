"""Results that read the same whether they come from the library or from the service."""

from collections.abc import Mapping
from typing import Any, Self


class Answer(dict[str, Any]):
    """A JSON object whose fields can also be read as attributes.

    It is a plain `dict` in every other way, so it goes into `json.dumps` or a data frame as it is.

    Examples
    --------
    >>> answer = Answer.of({"after": {"brier": 0.1}})
    >>> answer.after.brier == answer["after"]["brier"]
    True
    """

    __slots__ = ()

    @classmethod
    def of(cls, value: Any) -> Any:
        """Decoded JSON, with each of its objects made an `Answer`."""
        if isinstance(value, dict):
            return cls(
                {key: Answer.of(item) if isinstance(item, (dict, list)) else item for key, item in value.items()}
            )
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return [cls.of(item) for item in value]
        return value

    @classmethod
    def of_columns(cls, fields: Mapping[str, Any]) -> Self:
        """The answer to scores, with an array wherever each row has one number or one class."""
        import numpy as np  # the commands use this class, and start faster without numpy

        return cls(
            (name, np.array(value) if isinstance(value, list) and name not in ("ids", "sets") else value)
            for name, value in fields.items()
        )

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"There is no field {name!r} here. These are: {', '.join(self)}.") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]
