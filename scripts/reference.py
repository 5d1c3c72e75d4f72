"""Writes docs/reference.md from the source."""

import ast
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/reference.md"
INTRODUCTION = """\
# Reference for plugins

What a [plugin](plugins.md) is given and may call. `scripts/reference.py` writes this page from the source.
"""
FOR_THE_RUNNER = {
    "state_dict",
    "load_state_dict",
    "train",
    "plain",
    "with_eval_transform",
    "companions",
    "is_snapshot",
    "check_cache",
}
SECTIONS = {
    "Strategies": ["strategies.Strategy", "strategies.Task", "strategies.Phase", "strategies.Step"],
    "The model": [
        "models.Classifier",
        "models.Output",
        "models.Head",
        "models.SharedHead",
        "models.GrowingHead",
        "models.TaskHeads",
        "models.Cosine",
    ],
    "Data": [
        "scenarios.Spec",
        "scenarios.Batch",
        "scenarios.Samples",
        "scenarios.TaskSequence",
        "objectives.Objective",
    ],
    "Shared parts": [
        "strategies.parts.memory.Memory",
        "strategies.parts.rehearsal.Rehearsing",
        "strategies.parts.distillation.Distilling",
        "strategies.parts.penalty.QuadraticPenalty",
        "strategies.parts.herding.add_exemplars",
        "strategies.parts.statistics.features_of",
        "strategies.parts.fisher.fisher_diagonal",
    ],
    "Metrics": ["metrics.Metric", "metrics.Stage", "metrics.History", "metrics.Quantity"],
}


def parsed(definition: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def prose(docstring: str) -> str:
    """On one line, without its examples."""
    return " ".join(docstring.partition(">>>")[0].split())


def signature(function: ast.FunctionDef, name: str) -> str:
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return f"{name}: {ast.unparse(function.returns or ast.Constant(None))}"
    arguments = function.args
    arguments.args = [ast.arg(argument.arg) for argument in arguments.args if argument.arg != "self"]
    if arguments.kwarg is not None:
        arguments.kwarg = ast.arg(arguments.kwarg.arg)
    returned = ast.unparse(function.returns).strip("'") if function.returns else "None"
    return f"{name}({ast.unparse(arguments)})" + ("" if returned == "None" else f" -> {returned}")


def members(definition: type) -> Iterator[tuple[str, str]]:
    """Each attribute and method, with those of the parents that are not public themselves."""
    for owner in (definition, *(base for base in definition.__bases__ if base.__name__.startswith("_"))):
        for node, following in pairwise([*parsed(owner).body, None]):
            if isinstance(node, ast.AnnAssign) and is_public(ast.unparse(node.target)):
                docstring = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
                yield f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}", docstring
            elif isinstance(node, ast.FunctionDef) and is_public(node.name) and not is_inherited(node, definition):
                yield signature(node, node.name), ast.get_docstring(node) or ""


def is_public(name: str) -> bool:
    return not name.startswith("_") and name not in FOR_THE_RUNNER


def is_inherited(method: ast.FunctionDef, definition: type) -> bool:
    """Whether it is described elsewhere: by a public parent, or as the property that it sets."""
    is_setter = any(ast.unparse(decorator).endswith(".setter") for decorator in method.decorator_list)
    parents = [base for base in definition.__bases__ if not base.__name__.startswith("_")]
    return is_setter or (not ast.get_docstring(method) and any(hasattr(base, method.name) for base in parents))


def entry(path: str) -> Iterator[str]:
    definition = pkgutil.resolve_name(f"cl_bench.{path}")
    module, _, name = f"cl_bench.{path}".rpartition(".")
    tree = parsed(definition)
    made_by = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
    calls = [tree] if inspect.isfunction(definition) else made_by
    yield f"### {name}\n"
    yield f"`{signature(calls[0], name) if calls else name}`, from `{module}`. {prose(ast.get_docstring(tree) or '')}\n"
    rows = [] if inspect.isfunction(definition) else list(members(definition))
    if rows:
        yield "| | |\n|---|---|"
        for member, docstring in rows:
            # A bar would end the cell.
            yield f"| `{member.replace(' | ', ' or ')}` | {prose(docstring).replace('|', ' given ')} |"
        yield ""


def page() -> str:
    lines = [INTRODUCTION]
    for title, paths in SECTIONS.items():
        lines.append(f"## {title}\n")
        lines += [line for path in paths for line in entry(path)]
    return "\n".join(lines).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
