"""States Python objects as a config, fully enough to tell apart any two that could give different results.

A node has its class or function as `_target_`, and its options. Where those are not all, it also has:

- `_attributes_`: what the object holds that its options do not give;
- `_edited_`: for a built-in module, a fingerprint of what was changed in it after it was made;
- `_variables_`: the closures, globals and class attributes that the user's own code reads.

The user's code itself is stated by a fingerprint.
"""

import functools
import inspect
import io
import json
import logging
import math
import secrets
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

import numpy as np
import xxhash

from cl_bench import plugin_code
from cl_bench.options import Configurable

_LONGEST_VALUE = 100


@dataclass(frozen=True)
class Origin:
    """What a caller that built the objects from a config knows about the run."""

    config: dict[str, Any] | None = None
    command: str | None = None
    names: dict[str, Any] | None = None
    code_fingerprints: dict[str, str] = field(default_factory=dict)
    defaults: tuple[str, ...] = ()
    """The config's keys that the caller filled in because they were null."""
    started: float = field(default_factory=time.perf_counter)
    on_start: Callable[[Path], None] | None = None
    """Is told the run's folder, once that holds a record."""


def digest(described: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(described, sort_keys=True).encode())


def _is_output(value: Any) -> bool:
    """Whether it is a stream that can only be written to."""
    if value is sys.stdout or value is sys.stderr:
        return True
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def describe_parts(parts: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """A node for each part, and a fingerprint for each that has code of the user's."""
    nodes = {}
    fingerprints = {}
    for key, part in parts.items():
        description = Description()
        nodes[key] = description.of(part)
        if description.variables and isinstance(nodes[key], dict):
            nodes[key]["_variables_"] = description.variables
        if description.code:
            fingerprints[key] = digest(sorted(description.code))
    return nodes, fingerprints


def code_fingerprint(definition: Any) -> str | None:
    """Of a class or a function, just imported, with all that it refers to; None for a library's."""
    description = Description(just_imported=True)
    description.of(definition)
    return digest([sorted(description.code), description.variables]) if description.code else None


class Description:
    """Turns values into plain data, and gathers the user's `code` and its `variables` on the way.

    >>> Description().of(functools.partial(dict, bias=False))
    {'_target_': 'builtins.dict', 'bias': False}
    """

    def __init__(self, just_imported: bool = False) -> None:
        """An object that hides its state equals no other, unless it is as a module's import has just left it."""
        self.just_imported = just_imported
        self.code: list[str] = []
        self.variables: dict[str, Any] = {}
        self._gathered: set[Any] = set()
        self._enclosing: set[int] = set()

    def of(self, value: Any) -> Any:
        if isinstance(value, Enum | np.dtype | range):
            return repr(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float):
            return value if math.isfinite(value) else repr(value)
        if value is None or isinstance(value, int | str):
            return value
        if id(value) in self._enclosing:
            return "..."
        self._enclosing.add(id(value))
        try:
            return self._compound(value)
        finally:
            self._enclosing.remove(id(value))

    def briefly(self, value: Any) -> Any:
        """A fingerprint in place of a long description."""
        described = self.of(value)
        return described if len(json.dumps(described)) <= _LONGEST_VALUE else digest(described)

    def _compound(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, logging.Logger) or _is_output(value):
            return "output"
        if isinstance(value, ModuleType):
            self._gather(value)
            return value.__name__
        if inspect.isclass(value) or inspect.isfunction(value):
            self._gather(value)
            return {"_target_": f"{value.__module__}.{value.__qualname__}"}
        if inspect.ismethod(value):
            return {**self.of(value.__func__), "_self_": self.briefly(value.__self__)}
        if isinstance(value, functools.partial):
            return self._partial(value)
        if isinstance(value, Configurable):
            return self._configurable(value)
        if hasattr(value, "named_modules"):
            return {**self.of(type(value)), "layers": repr(value), "_attributes_": digest(self._state(value))}
        if hasattr(type(value), "fingerprint") and hasattr(value, "train"):  # A data set
            return f"{value.name} {value.fingerprint}"
        if isinstance(value, Mapping):
            return {str(key): self.of(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value), key=json.dumps)
        if isinstance(value, np.ndarray) or hasattr(value, "untyped_storage"):
            return self._array(value)
        return self._object(value)

    def _partial(self, call: functools.partial[Any]) -> dict[str, Any]:
        arguments = {"_args_": self.of(call.args)} if call.args else {}
        target = self.of(call.func)
        node = target if isinstance(target, dict) else {"_target_": target}
        return node | self.of(call.keywords) | arguments

    def _array(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            from cl_bench.models.weights import describe_tensor

            return describe_tensor(value, longest=_LONGEST_VALUE)
        if value.size <= _LONGEST_VALUE or value.dtype.hasobject:
            return self.of(value.tolist())
        return f"{value.dtype}{list(value.shape)} {xxhash.xxh3_64_hexdigest(value.tobytes())}"

    def _configurable(self, part: Configurable) -> dict[str, Any]:
        options = part.options()
        # A scenario's data has a fingerprint of its own in the record.
        dataset = options.pop("dataset", None) if hasattr(part, "divide") else None
        node = self.of(type(part)) | self.of(options)
        if dataset:
            node["dataset"] = dataset.name
        if getattr(part, "fingerprint", None):  # A stream, which holds its file's rows
            return node
        # What a built-in class makes of its options is known, so only what was changed afterwards is stated.
        built_in = plugin_code.is_built_in(type(part)) and not options.get("pretrained")
        expected = self._state(part.as_made()) if built_in else node
        state = self._state(part)
        changed = {name: value for name, value in state.items() if name not in expected or value != expected[name]}
        for name in list(changed):
            if built_in and name in options and name in expected and isinstance(changed[name], int | float | str):
                node[name] = changed.pop(name)
        if not changed:
            return node
        if hasattr(part, "named_modules"):
            return node | {"_edited_" if built_in else "_attributes_": digest(changed)}
        return node | {"_attributes_": {name: self.briefly(value) for name, value in changed.items()}}

    def _state(self, value: Any) -> dict[str, Any]:
        """An object's attributes by name. Of a module, those of all its layers."""
        if hasattr(value, "named_modules"):
            from cl_bench.models.weights import layer_attributes

            return self.of(layer_attributes(value))
        skipped = ("_arguments", "dataset") if hasattr(value, "divide") else ("_arguments",)
        return {name: self.of(item) for name, item in vars(value).items() if name not in skipped}

    def _object(self, value: Any) -> dict[str, Any]:
        # The file system that a ModelCheckpoint holds makes its token from the process's id.
        fields = [(name, item) for name, item in getattr(value, "__dict__", {}).items() if name != "_fs_token_"]
        node = {**self.of(type(value)), **{k: self.of(v) for k, v in fields if isinstance(v, int | float | str)}}
        if hasattr(value, "__wrapped__"):  # As by functools.cache
            return {**node, "_attributes_": self.briefly(value.__wrapped__)}
        state: Any
        try:
            # Pickle's account of an object is the one that covers any kind.
            made = value.__reduce_ex__(4)
            state = made if isinstance(made, str) else [*made[1:3], *(list(items or ()) for items in made[3:5])]
        except Exception:  # Each kind of object refuses with an error of its own.
            state = None if self.just_imported else f"cannot be told apart {secrets.token_hex(4)}"
        return {**node, "_attributes_": self.briefly(state)}

    def _gather(self, definition: Any) -> None:
        if definition in self._gathered:
            return
        self._gathered.add(definition)
        if inspect.ismodule(definition):
            referred = plugin_code.module_members(definition) if plugin_code.is_users(definition) else {}
        elif inspect.isclass(definition) and not plugin_code.is_users(definition):
            referred = plugin_code.patches(definition) if plugin_code.is_built_in(definition) else {}
        elif inspect.isclass(definition):
            self.code.append(digest([definition.__qualname__, self.of(definition.__bases__)]))
            referred = plugin_code.members(definition)
        elif plugin_code.is_users(definition):
            self.code.append(digest([definition.__name__, plugin_code.instructions(definition)]))
            referred = plugin_code.variables(definition)
        elif hasattr(definition, "__wrapped__"):  # A library's decorator, such as torch.no_grad()
            referred = {definition.__name__: definition.__wrapped__}
        else:
            return
        for name, value in sorted(referred.items()):
            self._refer(name, value)

    def _refer(self, name: str, value: Any) -> None:
        described = self.briefly(value)
        if inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
            self.code.append(digest([name, described]))
            return
        # Two functions may each have a variable of this name.
        while self.variables.get(name, described) != described:
            name += "'"
        self.variables[name] = described
