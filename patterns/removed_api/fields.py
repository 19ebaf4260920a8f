"""The fields that `cudaDeviceProp` lost in CUDA 13."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from fixer.ir import nodes
from fixer.ir.nodes import Member
from fixer.ir.types import Form
from fixer.repair.checks import checked
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import Spot, siblings, spot_at
from fixer.rewrite import expressions
from fixer.rewrite.templates import render
from fixer.rules.rule import Fault, ParsedFile
from fixer.rules.walking import nodes_in
from fixer.syntax.view import Span

from .sites import Hits, nodes_near, targets
from .tables import FIELDS

Read = tuple[Spot, Member]


def judge(file: ParsedFile, hits: Hits) -> Iterator[Fault]:
    offsets = [offset for name in FIELDS for offset in hits.get(name, ())] if targets(file, 13) else []
    groups: dict[object, list[Read]] = {}
    for function, body, statement, node in nodes_near(file, offsets):
        if isinstance(node, Member) and node.name in FIELDS and node.object.type.key == "cudaDeviceProp":
            key = body, nodes.variable_of(nodes.root_of(node.object)), node.object.at.text, node.name
            groups.setdefault(key, []).append((spot_at(function, body, statement), node))
    for reads in groups.values():
        first = reads[0][1]
        yield Fault(
            at=first.at,
            message=f"`cudaDeviceProp::{first.name}` was removed in CUDA 13",
            trace=[(each.at, "it is used here too") for _, each in reads[1:]],
            repair=partial(_replace, reads),
        )


def _replace(reads: list[Read], patch: Patch) -> None:
    spot, first = reads[0]
    if any(re.match(r"\s*[-+*/]?=(?!=)", each.at.view.text[each.at.end : each.at.end + 8]) for _, each in reads):
        raise NoFix("the field is assigned; keep the value in a variable of its own")
    if first.name == "deviceOverlap":
        patch.title = "Test `asyncEngineCount`"
        for _, each in reads:
            _test_engines(patch, each)
        return
    attribute = FIELDS[first.name]
    if not attribute:
        raise NoFix("launches across devices are gone too; remove the code that depends on them")
    patch.title = f"Read `{attribute}`"
    if query := _query_ahead_of(reads):
        place, device = query
        name = patch.fresh(spot.body, first.name, "device" + first.name[0].upper() + first.name[1:])
        call = checked(patch, place, f"cudaDeviceGetAttribute(&{name}, {attribute}, {source(device.at)})")
        patch.before(place, f"int {name} = 0;\n{call}", declares=True)
        for _, each in reads:
            patch.replace(each.at, name)
        return
    path = spot.written.path
    if "deviceAttribute" in patch.scan(path).words and "cudaDeviceGetByPCIBusId" not in patch.scan(path).words:
        raise NoFix(f"the device's number is not at hand; read `{attribute}` with `cudaDeviceGetAttribute`")
    _need_helper(patch, path)
    for _, each in reads:
        patch.replace(each.at, f"deviceAttribute({_pointer_to_object(each)}, {attribute})")


def _pointer_to_object(read: Member) -> str:
    accessed = source(read.at).removesuffix(read.name).rstrip()
    if not accessed.endswith("->"):
        return expressions.address_of(accessed[:-1])
    base = read.object.base if isinstance(read.object, nodes.Index) else read.object
    if isinstance(base, nodes.Call) and base.function.name == "operator->":
        return f"{accessed[:-2]}.operator->()"
    is_plain = base.type.form in (Form.POINTER, Form.ARRAY) and not isinstance(base, nodes.ExternalCall)
    return accessed[:-2] if is_plain else f"&*{accessed[:-2]}"


def _need_helper(patch: Patch, path: str) -> None:
    if "deviceAttribute" not in patch.scan(path).words:
        patch.need_include(path, "<stdio.h>", "<cstdio>")
        if not path.endswith((".cu", ".cuh")):
            patch.need_include(path, "<cuda_runtime_api.h>", "<cuda_runtime.h>")
        patch.add_lines(path, patch.after_includes(path), "\n" + render(__file__, "attribute_of").strip(), shared=True)


def _test_engines(patch: Patch, read: Member) -> None:
    view, at = read.at.view, read.at
    before, after = view.text[max(0, at.start - 12) : at.start], view.text[at.end : at.end + 12]
    is_condition = re.search(r"(?:!|&&|\|\||if\s*\()\s*$", before) and not re.match(r"\s*[=!<>]", after)
    name = Span(view, at.end - len(read.name), at.end)
    if is_condition or re.match(r"\s*(?:\?|&&|\|\|)", after):
        patch.replace(name, "asyncEngineCount")
    else:
        patch.prefix(at, "(")
        patch.replace(name, "asyncEngineCount > 0)")


def _query_ahead_of(reads: list[Read]) -> tuple[Spot, nodes.Expr] | None:
    """The place ahead of all the reads where the device that filled the properties can be named, and that device."""
    spot, first = reads[0]
    wanted = "".join(first.object.at.text.split())
    queries = [
        (statement, node)
        for _, body, statement, node in nodes_in(spot.function, spot.body)
        if isinstance(node, nodes.ExternalCall) and node.name == "cudaGetDeviceProperties" and body is spot.body
        if len(node.arguments) == 2 and "".join(node.arguments[0].at.text.split()) == f"&{wanted}"
        if node.at.start < reads[-1][1].at.start
    ]
    variable = nodes.variable_of(first.object)
    if len(queries) != 1 or variable is None or variable.storage is not nodes.Storage.LOCAL:
        return None
    statement, call = queries[0]
    query = spot.moved_to(statement).statement
    pairs = [siblings(query, each.statement) for each, _ in reads]
    if (
        any(pair is None or pair[0] is not query or pair[1].at.start <= query.at.start for pair in pairs)
        or not pairs[0]
    ):
        return None
    place, device = spot.moved_to(pairs[0][1]), call.arguments[1]
    named = nodes.variable_of(device)
    changes = named is None or any(call.at.end < each.at.start < place.statement.at.start for each in named.writes)
    if device.at.written is None or (device.constant is None and changes) or "goto" in spot.body.block.at.text:
        return None
    return (
        None if isinstance(place.statement.parent and place.statement.parent.parent, nodes.Switch) else (place, device)
    )
