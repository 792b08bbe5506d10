"""Dataset pickles, read without running their code."""

import codecs
import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from episodes.errors import UserError, first_line


def _latin1(text: str, encoding: str) -> bytes:
    """How protocol 2 spells bytes. Any other codec would be imported by name."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"it asks for the codec {encoding}")
    return codecs.encode(text, "latin1")


def _plain_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biufSU":  # An array of objects can be forged from raw pointers.
        raise pickle.UnpicklingError(f"it holds an array of type {dtype}")
    return dtype


_NUMPY = {
    "multiarray._reconstruct": lambda *_: np.empty(0),
    "multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
}
_ALLOWED: dict[str, object] = {
    **{f"numpy.{core}.{name}": value for core in ("core", "_core") for name, value in _NUMPY.items()},
    **{
        f"{module}.{kind.__name__}": kind
        for module in ("builtins", "__builtin__")
        for kind in (dict, list, set, frozenset, tuple)
    },
    "numpy.ndarray": None,  # Only ever an argument of `_reconstruct`.
    "numpy.dtype": _plain_dtype,
    "_codecs.encode": _latin1,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it calls {module}.{name}, which is no NumPy or built-in data type")
        return _ALLOWED[f"{module}.{name}"]


def load_pickle(path: Path) -> Any:
    """Python 2's strings stay bytes, which NumPy adopts without a copy; see `as_text`."""
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="bytes").load()
        except Exception as error:  # Damaged pickles raise almost anything.
            raise UserError(f"Cannot read {path}: {first_line(error)}.") from None


def load_fields(path: Path, *names: str) -> list[Any]:
    """The named entries of a pickled dictionary."""
    loaded = load_pickle(path)
    fields = {as_text(key): value for key, value in loaded.items()} if isinstance(loaded, dict) else {}
    if missing := [name for name in names if name not in fields]:
        raise UserError(f"{path} has no {', '.join(missing)}, so it is not the file that its name suggests.")
    return [fields[name] for name in names]


def as_text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)
