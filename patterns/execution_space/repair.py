"""Adds `__host__ __device__` to a function, and to all that it needs."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Body, Function
from fixer.ir.records import Record
from fixer.ir.types import Form
from fixer.preprocess.scanning import words_of
from fixer.program.declarations import FunctionDeclaration
from fixer.program.includers import units_including
from fixer.repair.patch import NoFix, Patch, exact
from fixer.rewrite.templates import render
from fixer.rules.wording import quoted
from fixer.source.file import CUDA_SUFFIXES, UNIT_SUFFIXES, Range
from fixer.syntax.view import Span

from .calls import PORTABLE, callees, lacks, parts_of, virtual_relatives

BOTH = "__host__ __device__"
_MACRO = "HOST_DEVICE"
_ONLY_ON = {
    "device": r"\b(?:throw|try|cout|cerr|dynamic_cast|typeid|std::(?:string|vector|map|function|numeric_limits))\b",
    "host": r"\b(?:threadIdx|blockIdx|blockDim|gridDim|warpSize|asm|__shared__)\b",
}


def annotate(patch: Patch, functions: list[Function], space: str) -> None:
    patch.title = f"Make `{functions[0]!r}` `{BOTH}`"
    pending, done = list(functions), set[Function]()
    while pending:
        current = pending.pop()
        if current in done:
            continue
        done.add(current)
        if current.is_lambda or lacks(current, space):
            pending += _convert(patch, current, space)


def annotate_lambda(patch: Patch, made: nodes.Lambda) -> None:
    captures = made.at.text[: made.at.text.index("]") + 1]
    if "&" in captures:
        raise NoFix("a `__device__` lambda cannot capture by reference; capture pointers by value")
    annotate(patch, [made.function], "device")
    # nvcc refuses a generic lambda for both sides.
    spaces = "__device__" if re.search(r"\bauto\b", made.at.text.partition("{")[0]) else BOTH
    patch.title = f"Make the lambda `{spaces}`"
    gap = "" if made.at.text[len(captures)].isspace() else " "
    patch.suffix(Span(made.at.view, made.at.start, made.at.start + len(captures)), f" {spaces}{gap}")


def _convert(patch: Patch, function: Function, space: str) -> list[Function]:
    """Annotate one function. Returns those that must follow it."""
    body = function.body(device=space == "device")
    if body is None and function.declaration.special_body != "0":
        raise NoFix(f"the definition of `{function!r}` was not found; mark it and its declaration `{BOTH}`")
    if body is not None:
        path = body.declaration.view.file.path
        if path.endswith(UNIT_SUFFIXES) and not path.endswith(CUDA_SUFFIXES):
            raise NoFix(f"`{function!r}` is defined in a host source file; move it to a header or a .cu file first")
        _require_portable(patch, function, body, space)
    relatives = virtual_relatives(function, _records(patch)) if function.record else []
    if not function.is_lambda:
        # An override of a function for the device alone must be for the device alone.
        only_device = space == "device" and any(each.spaces == {"device"} for each in relatives)
        for declaration in function.declarations:
            _mark(patch, declaration, only_device)
    return [*relatives, *(callee for callee, _ in (callees(function, body) if body else ()))]


def _records(patch: Patch) -> list[Record]:
    program = patch.model.program
    files = [path for path, each in program.inclusions.items() if not each.scan.words.isdisjoint(("class", "struct"))]
    classes = [each for path in files if (index := program.index(path)) for each in index.classes]
    return [record for each in classes if (record := patch.model.record(each))]


def _require_portable(patch: Patch, function: Function, body: Body, space: str) -> None:
    def refuse(what: str) -> NoFix:
        return NoFix(f"`{function!r}` uses {what}, which {space} code cannot; it needs a {space} version of its own")

    if word := re.search(_ONLY_ON[space], body.declaration.at.text):
        raise refuse(f"`{word[0]}`")
    for variable in body.variables:
        if variable.storage is nodes.Storage.STATIC and not variable.type.const:
            raise refuse(f"the static variable `{variable.name}`")
    for node in parts_of(body):
        if isinstance(node, nodes.Name) and not _is_reachable(node.variable, space):
            raise refuse(f"the variable `{node.variable.name}`")
        if isinstance(node, nodes.ExternalCall) and space == "device" and _has_twin(node):
            patch.prefix(node.name_at, "cuda::")
            patch.need_include(node.at.around.path, "<cuda/std/utility>")
        elif isinstance(node, nodes.Launch) or (isinstance(node, nodes.ExternalCall) and not _is_portable(node)):
            raise refuse(quoted(node))
        is_extreme = isinstance(node, nodes.Binary) and node.operator in ("min", "max")
        if is_extreme and node.at.text.startswith("std::") and space == "device":
            if not body.declaration.view.file.path.endswith(CUDA_SUFFIXES) or not re.match(
                r"std::\w+\s*\(", node.at.text
            ):
                raise refuse(quoted(node.at))
            # CUDA's own `min` and `max` serve both sides.
            patch.replace(Span(node.at.view, node.at.start, node.at.start + len("std")), "")
        elif isinstance(node, nodes.Unknown) and node.mentions:
            patch.doubt = f"{quoted(node)} was not understood, and may need more functions on the {space}"


def _has_twin(call: nodes.ExternalCall) -> bool:
    """Whether it is `std::swap` of numbers, which libcu++ has for both sides."""
    in_cuda_file = call.at.view.file.path.endswith(CUDA_SUFFIXES)
    return in_cuda_file and call.name_at.text == "std::swap" and all(each.type.is_arithmetic for each in call.arguments)


def _is_portable(call: nodes.ExternalCall) -> bool:
    if call.name.startswith("cuda::std::"):
        return True
    return (
        not call.in_project and (call.receiver is None or call.name == "~") and bool(re.fullmatch(PORTABLE, call.name))
    )


def _is_reachable(variable: nodes.Variable, space: str) -> bool:
    if variable.storage is not nodes.Storage.GLOBAL or "managed" in variable.spaces:
        return True
    if space == "host":
        return not variable.spaces
    is_literal = variable.type.const and variable.type.form in (Form.INTEGER, Form.FLOAT) and not variable.is_extern
    return is_literal or bool(variable.spaces)


def _mark(patch: Patch, declaration: FunctionDeclaration, only_device: bool) -> None:
    view, node = declaration.view, declaration.node
    if len(node.children_by_field_name("declarator")) > 1:
        raise NoFix(f"`{declaration.name}` shares its declaration with others; mark it `{BOTH}` by hand")
    start = view.leading_start(node.start_byte)
    head = view.text[start : declaration.name_node.start_byte]
    if present := re.search("__host__|__device__", head):
        at = exact(Span(view, start + present.start(), start + present.end()))
        patch.replace(at, BOTH)
        return
    skipped = re.match(r"\s*(?:\[\[.*?\]\]\s*)*", head)
    offset = start + (skipped.end() if skipped else 0)
    written = Span(view, offset, declaration.name_node.end_byte).around
    spelling = "__device__" if only_device else _spelling(patch, written)
    patch.prefix(written, spelling + " ")


def _spelling(patch: Patch, at: Range) -> str:
    """The project's own macro if the file uses one; a guarded macro if a host compiler may read the file."""
    inclusion = patch.model.program.inclusions[at.path]
    own = [
        name
        for name in sorted(inclusion.unit.history)
        if (macro := inclusion.macro_at(name, at.start)) and macro.parameters is None
        if sorted(words_of(macro.body)) == ["__device__", "__host__"]
    ]
    if used := [name for name in own if name in inclusion.scan.words]:
        return used[0]
    if at.path.endswith(".cu") or not inclusion.scan.words.isdisjoint(("__device__", "__global__", "__host__")):
        return "__device__ __host__" if "__device__ __host__" in inclusion.scan.code else BOTH
    units = units_including(patch.model.program, at.path)
    knows_qualifiers = any(name.startswith("cuda_runtime") for _, name, _ in inclusion.includes)
    if knows_qualifiers or all(unit.path.endswith(CUDA_SUFFIXES) for unit in units):
        return BOTH
    is_taken = any(_MACRO in each.scan.words for unit in units for each in unit.files.values())
    name = f"CUDA_{_MACRO}" if is_taken and _MACRO not in own else _MACRO
    patch.add_lines(
        at.path, patch.after_includes(at.path), "\n" + render(__file__, "host_device", name=name).strip(), shared=True
    )
    return name
