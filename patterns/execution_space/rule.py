"""Code on one side calls a function that is compiled only for the other."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.memory.events import Launch, Run
from fixer.memory.values import Code
from fixer.preprocess.scanning import words_of
from fixer.program.declarations import FunctionDeclaration
from fixer.program.index import CONVERSION
from fixer.rules.rule import Fault, Link, ParsedFile, Phase, Rule
from fixer.rules.walking import nodes_in
from fixer.rules.wording import kernel_name
from fixer.source.file import Range
from fixer.syntax.view import Span

from .calls import callees, functors_on_device, lacks

if TYPE_CHECKING:
    from fixer.repair.patch import Patch

MAX_DEPTH = 16
# A template library is instantiated without end; what lies this far from any kernel is left to the compiler.
MAX_FUNCTIONS = 300


def judge(file: ParsedFile) -> Iterator[Fault]:
    if file.index.view.inclusion.unit.is_for_hip:
        return
    search = _Search()
    for function, at in _device_entries(file):
        if at is not None and lacks(function, "device"):
            search.report(function, "device", at, [])
        else:
            search.follow(function, "device", [])
    for function in _host_suspects(file):
        search.follow(function, "host", [])
    yield from (fault for fault, _ in search.faults.values())
    yield from _unequal_overrides(file, search)


def _judge_run(run: Run) -> Iterator[Fault]:
    """Only a run shows which instances of a kernel a host template launches."""
    search = _Search()
    for launch in run.of(Launch):
        launcher = launch.site.frame.body
        if launcher.scope.inclusion.unit.is_for_hip:
            continue
        if launch.kernel and _is_generic(launcher.declaration):
            search.follow(launch.kernel, "device", [])
        yield from _host_lambdas(launch)
    yield from (fault for fault, _ in search.faults.values())


def _host_lambdas(launch: Launch) -> Iterator[Fault]:
    for closure in (each.value for each in launch.arguments):
        made = closure.taken if isinstance(closure, Code) and not closure.on_device else None
        if not isinstance(closure, Code) or not isinstance(made, nodes.Lambda) or made.at.source is None:
            continue
        # A macro between the captures and the parameters may be the annotation, in another build.
        is_bare = re.match(r"\[[^\]]*\]\s*[({]", made.at.source)
        if (
            is_bare
            and not made.function.declaration.spaces
            and closure.frame
            and "device" not in closure.frame.function.spaces
        ):
            yield Fault(
                at=made.at,
                message=f"{kernel_name(launch)} is given a lambda that is compiled for the host only",
                trace=[(launch.expression.at, "the kernel is launched here")],
                repair=partial(_annotate_lambda, made),
            )


def _annotate_lambda(made: nodes.Lambda, patch: Patch) -> None:
    from .repair import annotate_lambda

    annotate_lambda(patch, made)


class _Search:
    def __init__(self) -> None:
        self.seen: set[tuple[Function, str]] = set()
        self.reported: set[FunctionDeclaration] = set()
        # One place may call several, as a declaration calls a constructor and a destructor.
        self.faults: dict[Range, tuple[Fault, list[Function]]] = {}

    def follow(self, function: Function, space: str, trace: list[Link]) -> None:
        if (function, space) in self.seen or len(trace) > MAX_DEPTH or (trace and len(self.seen) > MAX_FUNCTIONS):
            return
        self.seen.add((function, space))
        body = function.body(device=space == "device")
        for callee, at in callees(function, body) if body else ():
            if lacks(callee, space):
                self.report(callee, space, at, trace)
            elif space == "device" or ("device" in callee.declaration.spaces and not callee.is_lambda):
                self.follow(callee, space, [*trace, (at, f"`{callee.name}` is called here")])

    def report(self, callee: Function, space: str, at: Span, trace: list[Link]) -> None:
        if callee.declaration in self.reported:
            return
        self.reported.add(callee.declaration)
        functions: list[Function] = []
        other = "host" if space == "device" else "device"
        fault = Fault(
            at=at,
            message=f"{space} code calls {_named(callee)}, which is compiled for the {other} only",
            trace=[*trace, (callee.declaration.name_at, f"it is declared here, without `__{space}__`")],
            repair=partial(_annotate, functions, space),
        )
        self.faults.setdefault(at.around, (fault, functions))[1].append(callee)


def _named(function: Function) -> str:
    record = function.record
    if record is not None and function.is_constructor:
        copies = function is record.special(record.name, rvalue=False)
        return f"the copy constructor of `{record.name}`" if copies else f"a constructor of `{record.name}`"
    if record is not None and function.name == CONVERSION:
        return f"a conversion operator of `{record.name}`"
    return f"`{function!r}`"


def _is_generic(declaration: FunctionDeclaration) -> bool:
    owner = declaration.owner or declaration.friend_of
    while owner is not None and not owner.templates:
        owner = owner.owner
    return bool(declaration.templates) or owner is not None


def _device_entries(file: ParsedFile) -> Iterator[tuple[Function, Span | None]]:
    """The functions that are compiled for the device whatever calls them, and those that the file sends there."""
    has_thrust = "thrust" in file.index.view.inclusion.scan.words
    definitions = [each for each in file.index.functions if each.body is not None]
    for each in sorted(definitions, key=lambda each: "global" not in each.spaces):
        is_functor = has_thrust and each.name == "operator()" and "device" in each.spaces
        if each.spaces and ("host" not in each.spaces or is_functor):
            if not _is_generic(each):
                yield file.model.function_defined_by(each), None
        elif re.search(r"<< ?<|thrust::|\]\s*__(?:device|host)__", each.at.text):
            function = file.model.function_defined_by(each)
            body = function.body(device=False)
            for *_, node in nodes_in(function, body) if body else ():
                if isinstance(node, nodes.Launch) and isinstance(node.kernel, nodes.FunctionName):
                    yield node.kernel.function, None
                elif isinstance(node, nodes.Lambda) and "device" in node.function.spaces:
                    yield node.function, None
                elif isinstance(node, nodes.ExternalCall):
                    yield from ((functor, node.at) for functor in functors_on_device(node))


def _host_suspects(file: ParsedFile) -> Iterator[Function]:
    """The host functions that name a function which is declared `__device__` alone."""
    unit = file.index.view.inclusion.unit
    names = file.model.memo.get((_host_suspects, unit))
    if not isinstance(names, set):
        pattern = r"__device__(?<!__host__ __device__)(?!\s*__host__)[^;{}()=]*?(\w+)\s*\("
        scans = (each.scan for each in unit.files.values() if "__device__" in each.scan.words)
        names = file.model.memo[_host_suspects, unit] = {
            name for scan in scans for name in re.findall(pattern, scan.code)
        }
    for each in file.index.functions if names else ():
        is_plain = each.body is not None and not each.spaces - {"host"} and not _is_generic(each)
        if is_plain and each.body and not names.isdisjoint(words_of(each.view.text_of(each.body))):
            function = file.model.function_defined_by(each)
            if lacks(function, "device"):
                yield function


def _unequal_overrides(file: ParsedFile, search: _Search) -> Iterator[Fault]:
    for declaration in file.index.classes:
        record = file.model.record(declaration) if not declaration.templates and declaration.base_names else None
        for method in record.all_methods if record and record.is_polymorphic else ():
            bases = [base for base in method.record.bases if base.is_virtual(method.name)] if method.record else []
            overridden = next(filter(None, (base.override_of(method) for base in bases)), None)
            if overridden is None or overridden.declaration.is_const != method.declaration.is_const:
                continue
            for one, other in ((method, overridden), (overridden, method)):
                if "device" in other.spaces and one.declaration not in search.reported and lacks(one, "device"):
                    yield Fault(
                        at=method.declaration.name_at,
                        message=f"`{one!r}` is compiled for the host only, unlike `{other!r}`; an override must match",
                        trace=[(overridden.declaration.name_at, "it overrides this function")],
                        repair=partial(_annotate, [one], "device"),
                    )


def _annotate(functions: list[Function], space: str, patch: Patch) -> None:
    from .repair import annotate

    annotate(patch, functions, space)


RULE = Rule(
    group="bugs",
    phase=Phase.BUILD,
    summary="Device code calls a function that is compiled for the host only, or the reverse",
    judge_run=_judge_run,
    judge_file=judge,
    trigger=r"__global__|__device__|<< ?<|thrust::device_",
)
