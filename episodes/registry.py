"""Named parts, ours and users' own."""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from episodes.errors import UserError, first_line

T = TypeVar("T")


def is_plugin(name: object) -> bool:
    """Whether it has the form `package:Name`, and so names code to import."""
    form = r"(?!open_clip:)[^\W\d][\w.]*:[^\W\d][\w.]*"
    return isinstance(name, str) and re.fullmatch(form, name) is not None


def import_plugin(kind: str, name: str) -> Any:
    """What `package:Name` or a module's name means."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot load the {kind} {name}: {first_line(error)}. Is it on PYTHONPATH?") from None


@dataclass(frozen=True)
class Registry:
    """Entries are `module:attribute`, as a user's are, so that listing them imports nothing."""

    kind: str
    entries: Mapping[str, str]
    others: tuple[str, ...] = ()  # Further forms of name, which the registry's package resolves.

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self.entries or is_plugin(name)

    @property
    def choices(self) -> str:
        """For `--help` and for errors."""
        return f"{', '.join([*self.entries, *self.others])} or your own package:Name"

    def load(self, name: str) -> Any:
        """The class or function called `name`. The caller vouches that the user named any plug-in."""
        if name in self.entries:
            return pkgutil.resolve_name(self.entries[name])
        if not is_plugin(name):
            raise UserError(f'There is no {self.kind} "{name}". Choose from {self.choices}.')
        return import_plugin(self.kind, name)

    def subclass(self, name: str, base: type[T]) -> type[T]:
        """As `load`, where the interface is a base class."""
        found = self.load(name)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(
                f"The {self.kind} {name} must be a subclass of {base.__module__}.{base.__name__}."
            )
        return found
