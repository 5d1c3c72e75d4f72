"""The code that users bring: which classes and functions are theirs, and what those refer to.

It is read from the running objects and not from their files, which may have been edited since the import.
"""

import dis
import functools
import importlib.util
import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cl_bench.installed import installed_plugins
from cl_bench.options import Configurable

_ONLY_ADDING = ("append", "extend", "add")


def is_built_in(definition: Any) -> bool:
    return _package_of(definition) == "cl_bench"


def is_users(definition: Any) -> bool:
    """Whether a class, function or module is the user's own or a plugin's, and not a library's."""
    return _is_users_package(_package_of(definition))


def _package_of(definition: Any) -> str:
    if isinstance(definition, FunctionType):
        module = definition.__globals__.get("__name__")  # A decorator's wrapper bears the name of what it wraps.
    else:
        module = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    return (module or "").partition(".")[0]


def _is_users_package(package: str) -> bool:
    if package in ("cl_bench", "torch"):
        return False
    return not _is_installed(package) or package in _plugin_packages() or package in _extending(Configurable)


def _extending(base: type) -> set[str]:
    """The packages that have subclasses of `base`."""
    subclasses: list[type] = base.__subclasses__()
    return {package for kind in subclasses for package in (_package_of(kind), *_extending(kind))}


@functools.cache
def _is_installed(package: str) -> bool:
    """Whether it comes with Python, or an installer has copied it into place."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):  # A script or a notebook
        return False
    if spec is None or package == "__main__":
        return False
    if package in sys.stdlib_module_names:
        return True
    folder = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent
    if any(folder.glob(f"{package}-*.dist-info")):
        return True
    return any(folder.glob("*.dist-info")) and package in _distributed_packages()


@functools.cache
def _distributed_packages() -> set[str]:
    return set(packages_distributions())


@functools.cache
def _plugin_packages() -> set[str]:
    return {entry.module.partition(".")[0] for entry in installed_plugins()}


def instructions(function: FunctionType) -> list[tuple[str, str]]:
    """What a function does, without its comments, its docstring or its place in the file."""
    return [
        (instruction.opname, _argument(instruction.argval))
        for code in _nested(function.__code__)
        for instruction in dis.get_instructions(code)
        if instruction.opname != "NOP"
    ]


def _argument(value: object) -> str:
    if isinstance(value, CodeType):
        return value.co_name
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def variables(function: FunctionType) -> dict[str, Any]:
    """By name, all that a function reads from outside its body: closure, globals, imports and default arguments.

    Of a value that is only ever used as in `args.lr` or `config["lr"]`, just those parts are read.
    """
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that has no value yet
            closure[name] = cell.cell_contents
    found: dict[str, Any] = {}
    scope = {"LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__, "LOAD_DEREF": closure}
    for position, step in enumerate(steps):
        if step.opname in scope and step.argval in scope[step.opname]:
            found |= _part_read(step.argval, scope[step.opname][step.argval], steps[position + 1 :])
        elif step.opname == "IMPORT_NAME":
            level = steps[position - 2].argval
            found |= _imported("." * level + step.argval, function.__globals__.get("__package__"))
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.default is not inspect.Parameter.empty:
            found[f"{function.__qualname__}({name})"] = parameter.default
    return found


def _part_read(name: str, value: Any, following: list[dis.Instruction]) -> dict[str, Any]:
    """The attribute or item of a variable that the instructions after its loading take, or else the whole of it."""
    first, second = following[0], following[:2][-1]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        if first.argval in _ONLY_ADDING and isinstance(value, list | set | deque):
            return {}  # A log, whose content this function cannot see
        fields = getattr(value, "__dict__", {})
        is_library = isinstance(value, ModuleType) and not is_users(value)
        if first.argval in fields and not inspect.isclass(value) and not is_library:
            return _part_read(f"{name}.{first.argval}", fields[first.argval], following[1:])
    subscript = second.opname == "BINARY_SUBSCR" and first.opname == "LOAD_CONST"
    if subscript and isinstance(value, Mapping) and first.argval in value:
        return _part_read(f"{name}.{first.argval}", value[first.argval], following[2:])
    return {name: value}


def _imported(name: str, package: str | None) -> dict[str, ModuleType]:
    """A module of the user's that a function imports only when it is called."""
    with suppress(ImportError):
        if name.startswith(".") or _is_users_package(name.partition(".")[0]):
            return {name: import_module(name, package)}
    return {}


def module_members(module: ModuleType) -> dict[str, Any]:
    return {f"{module.__name__}.{name}": value for name, value in vars(module).items() if not name.startswith("__")}


def patches(kind: type) -> dict[str, Any]:
    """The user's functions that have been set on a library's class or its parents."""
    methods = {f"{parent.__name__}.{name}": value for parent in kind.__mro__ for name, value in vars(parent).items()}
    return {name: value for name, value in methods.items() if isinstance(value, FunctionType) and is_users(value)}


def members(kind: type) -> dict[str, Any]:
    """By name, the methods and attributes that a class defines itself, but for those that it lists as `transient`."""
    found = {}
    for name, value in vars(kind).items():
        python_keeps_it = name.startswith(("__", "_abc_")) and not inspect.isfunction(value)
        if python_keeps_it or name in getattr(kind, "transient", ()):
            continue
        if isinstance(value, property):
            value = [value.fget, value.fset]
        elif isinstance(value, staticmethod | classmethod):
            value = value.__func__
        elif isinstance(value, functools.cached_property):
            value = value.func
        found[f"{kind.__name__}.{name}"] = value
    return found
