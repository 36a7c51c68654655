"""Protocols for the command options that `LiveSession` uses.

Implementations are frozen dataclasses that raise OptionError for an invalid value, so
`dataclasses.replace` validates each change.
"""

from collections.abc import Sequence
from dataclasses import Field
from typing import Any, ClassVar, Protocol

from salstream.estimator import Estimator
from salstream.methods.protocol import MethodFactory
from salstream.rendering import StyleArg


class MethodSettings(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def method(self) -> str | MethodFactory: ...

    @property
    def motion(self) -> bool: ...

    @property
    def temporal(self) -> bool: ...

    def create_estimator(self) -> Estimator: ...


class StyleSettings(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def style(self) -> StyleArg | Sequence[StyleArg]: ...

    @property
    def opacity(self) -> float | None: ...

    @property
    def blur(self) -> float: ...
