"""Makes every pointer on the buffer's way flat, and folds each run of subscripts into one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory import origins
from fixer.memory.events import Frame, Launch, Run, TypePun
from fixer.memory.flatness import innermost
from fixer.memory.values import Region
from fixer.repair import signatures
from fixer.repair.checks import check_launch
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.rewrite import expressions
from fixer.rules.wording import quoted
from fixer.source.file import Range
from fixer.symbolic.numbers import ONE, Num
from fixer.symbolic.operations import operands_of, same_value

from . import widths
from .carriers import BY_HAND, Use, Web, carrier_of, depth_of, place_of
from .retyping import Retyper, flat_cast

Loads = list[tuple[Launch, TypePun]]


def flatten(run: Run, own: Loads, loads: Loads, patch: Patch) -> None:
    tables = [_table(load) for _, load in own]
    if not all(carrier_of(each) or isinstance(each, nodes.Cast) for each in tables):
        raise NoFix(BY_HAND)
    patch.title = "Index the buffer as one flat array"
    _Flattener(run, Web(run, tables), loads, patch).plan()


def _table(load: TypePun) -> Expr:
    assert isinstance(load.expression, nodes.Index)
    return load.expression.base


class _Flattener:
    def __init__(self, run: Run, web: Web, loads: Loads, patch: Patch) -> None:
        self.run = run
        self.web = web
        self.patch = patch
        self.loads = [(launch, load) for launch, load in loads if web.has(_table(load))]
        self.launch_of = {launch.frame: launch for launch in run.of(Launch)}
        self.lengths: dict[Region, list[Num]] = {}
        # The lengths that a function's new parameters hold in each call of it.
        self.added: dict[Range, dict[str, dict[Frame, Num]]] = {}

    def plan(self) -> None:
        self._require_all_flat()
        for use in self.web.uses:
            if use.subscripts:
                self._fold(use)
            elif isinstance(use.parent, nodes.Return) and self.web.holds(self.web.frames[use.body][0].function):
                continue
            elif isinstance(use.parent, (nodes.Return, nodes.Conditional)) or (
                isinstance(use.parent, (nodes.Binary, nodes.Assign)) and use.parent.operator in ("+", "-")
            ):
                raise NoFix(f"{quoted(use.parent.at)} uses it as a table; {BY_HAND}")
        Retyper(self.run, self.web, self.patch).plan()
        for launch in {each.expression.at: each for each, _ in self.loads}.values():
            self.patch.claim(launch.expression.at)
            check_launch(self.patch, spot_of(launch.site))

    def _require_all_flat(self) -> None:
        flat = {(load.site.frame, load.expression) for _, load in self.loads}
        rows = {use.subscripts[0] for use in self.web.uses if use.subscripts}
        for _, access in ((launch, each) for launch in self.run.of(Launch) for each in launch.accesses):
            if access.expression in rows and (access.site.frame, access.expression) not in flat:
                raise NoFix("another launch gives this code a real table; give the flat buffer a kernel of its own")

    def _launch(self, frame: Frame) -> Launch:
        current: Frame | None = frame
        while current is not None and current not in self.launch_of:
            current = current.caller
        return self.launch_of[current]

    def _total(self, launch: Launch, load: TypePun) -> Num | None:
        region = load.place.region
        extent = launch.state.extent_of(region)
        leaf = innermost(load.wanted)
        one = self.run.model.size_of(leaf)
        return extent and (widths.quotient(extent, one) if leaf.size != 1 else extent.exact_quotient(one) or extent)

    def _lengths(self, region: Region) -> list[Num]:
        if region not in self.lengths:
            own = [(launch, load) for launch, load in self.loads if load.place.region is region]
            depth = depth_of(own[0][1].wanted) + 1
            limits: list[list[Num]] = [[] for _ in range(depth)]
            for launch, load in own:
                for level, frame, index in self._indices(load):
                    limits[level] += widths.bounds(self.run, launch, frame, index)
            total = self._total(*own[0])
            declared = widths.pitched_length(self.run, region, own[0][1].wanted) or widths.declared_lengths(
                region, depth
            )
            found = declared or widths.lengths_from(total, limits)
            if found is None:
                raise NoFix(f"nothing shows how long a row is; {BY_HAND}")
            if total is None and declared is None:
                self.patch.doubt = "the row length is taken from the kernel's bounds alone"
            self.lengths[region] = found
        return self.lengths[region]

    def _indices(self, load: TypePun) -> Iterator[tuple[int, Frame, Expr]]:
        """The subscripts of one access, and those of a row that is kept in a variable or handed on."""
        use = next((each for each in self.web.uses if load.expression in each.subscripts[:1]), None)
        if use is None:
            return
        yield from ((level, load.site.frame, each.index) for level, each in enumerate(use.subscripts) if each.index)
        if len(use.subscripts) == depth_of(use.expression.type) - 1:
            callees = [
                each for each in self.run.frames if each.caller is load.site.frame and use.whole in each.arguments
            ]
            rows = [(each, each.body.parameters[each.arguments.index(use.whole)]) for each in callees]
            rows += [(load.site.frame, each) for each in use.body.variables if each.initializer is use.whole]
            for frame, row in rows:
                for node in nodes.walk(frame.body.block):
                    if isinstance(node, nodes.Index) and node.index and nodes.variable_of(node.base) is row:
                        yield len(use.subscripts), frame, node.index

    def _wanted(self, use: Use) -> dict[Frame, list[Num]]:
        """The lengths in each call of the function that holds the use."""
        place = _home_of(use.expression)
        own = [load for _, load in self.loads if _home_of(_table(load)) == place]
        # A loop's second pass knows less about the numbers that it changed.
        own = [load for load in own if not load.site.is_repeat] or own
        wanted = {
            load.site.frame: self._lengths(load.place.region)
            for load in own
            if load.expression.at == use.subscripts[0].at
        }
        if wanted:
            return wanted
        # Code that the run did not reach has the lengths that the same pointer has elsewhere.
        linked = {place}
        for _ in self.web.links:
            linked |= {place_of(each) for pair in self.web.links if linked & set(map(place_of, pair)) for each in pair}
        near = own or [load for _, load in self.loads if _home_of(_table(load)) in linked]
        by_frame = {load.site.frame: self._lengths(load.place.region) for load in near}
        frames = self.web.frames[use.body]
        if all(each in by_frame for each in frames):
            return {each: by_frame[each] for each in frames}
        if len({tuple(each) for each in by_frame.values()}) != 1:
            raise NoFix(f"nothing shows how long a row of {quoted(use.expression)} is; {BY_HAND}")
        return dict.fromkeys(frames, next(iter(by_frame.values())))

    def _fold(self, use: Use) -> None:
        depth, subscripts = depth_of(use.expression.type), use.subscripts
        if isinstance(use.parent, nodes.SizeOf) and len(subscripts) < depth:
            return
        is_row = len(subscripts) < depth
        is_changed = isinstance(use.parent, nodes.Address) or (
            isinstance(use.parent, nodes.Assign) and use.parent.target is use.whole
        )
        if (is_row and is_changed) or len(subscripts) < depth - 1:
            raise NoFix(f"{quoted(use.whole)} is used as a row pointer of its own; {BY_HAND}")
        wanted = self._wanted(use)
        texts = ["0" if each.index is None else source(each.index.at) for each in subscripts] + ["0"] * is_row
        index = texts[0]
        for level, text in enumerate(texts[1:]):
            length = self._spell({frame: each[level] for frame, each in wanted.items()}, use, level == depth - 2)
            index = "0" if index == "0" else expressions.product(index, length)
            index = index if text == "0" else text if index == "0" else _sum(index, text)
        table = flat_cast(use.expression) if isinstance(use.expression, nodes.Cast) else source(use.expression.at)
        element = expressions.element(table, index)
        if is_row:
            is_operand = isinstance(use.parent, (nodes.Member, nodes.Index))
            element = f"(&{element})" if is_operand else f"&{element}"
        if isinstance(use.parent, nodes.Member) and subscripts[-1].index is None and "->" in use.parent.at.text:
            self.patch.replace(use.parent.at, expressions.member(element, use.parent.name))
        else:
            self.patch.replace(use.whole.at, element)

    def _spell(self, wanted: dict[Frame, Num], use: Use, is_last: bool) -> str:
        """One expression for the length that is right in every call of the function."""
        if all(each == ONE for each in wanted.values()):
            return "1"
        options = [list(self._names(frame, length, use.expression)) for frame, length in wanted.items()]
        text = next((each for each in options[0] if all(each in others for others in options)), None)
        return text or self._add_parameter(wanted, use.expression.at.text, "width" if is_last else "height")

    def _names(self, frame: Frame, length: Num, near: Expr) -> Iterator[str]:
        statement = origins.statement_holding(frame.body.block, near.at) or frame.body.block
        if not frame.on_device:
            later = (
                each
                for each in self.run.events
                if each.site.frame is frame and each.site.statement.at.start >= statement.at.start
            )
            state = next((found for each in later if (found := getattr(each, "state", None))), None)
            speller = Speller(self.run, frame, statement, state or self.loads[0][0].state)
            yield from filter(None, [speller.try_number(length)])
            return
        launch = self._launch(frame)
        speller = Speller(self.run, frame, statement, launch.state)
        known: list[tuple[str, Num | None]] = []
        if isinstance(near, nodes.Member) and near.field is not None:
            holder = source(near.at)[: -len(near.name)]
            siblings = (
                each
                for each in near.field.owner.fields.values()
                if each.type.form is Form.INTEGER and speller.may_access(each)
            )
            known += [
                (holder + each.name, widths.member_in(self.run, launch, frame, near.object, each.name))
                for each in siblings
            ]
        for variable in reversed(speller.variables()):
            if variable.type.plain.form is Form.INTEGER:
                read = nodes.Name(variable, at=near.at, type=variable.type, constant=variable.constant)
                known.append((variable.name, widths.number_in(self.run, launch, frame, read)))
        for variable in (each for each in self.run.statics if each.spaces and each.type.form is Form.INTEGER):
            if any(frame.body.block.at.holds(each.at) for each in variable.uses):
                known.append((variable.name, widths.number_in(self.run, launch, frame, variable.uses[0])))
        yield from (text for text, value in known if value == length)
        if (pitch := operands_of(length, "/")) and (size := speller.try_number(pitch[1])):
            if frame.function.record is not None and frame.function.record.arguments:
                # The element's type may be the class's parameter, which another instantiation binds otherwise.
                size = f"sizeof({expressions.dereferenced(source(near.at))})"
            yield from (expressions.binary(text, "/", size) for text, value in known if value == pitch[0])
        yield from (text for text, values in self.added.get(_home(frame), {}).items() if values.get(frame) == length)
        if length.value is not None and not length.is_literal:
            # Only constants: the host's variables are not there.
            speller.in_scope = [each for each in speller.in_scope if each.place is None]
            yield from filter(None, [speller.try_number(length)])
        yield from (
            text
            for text, value in known
            if value is not None and same_value(value, length) and (value.is_literal or length.is_literal)
        )
        shapes = (("blockDim", "threadIdx", launch.block_sizes), ("gridDim", "blockIdx", launch.grid_sizes))
        for name, index, sizes in shapes:
            named = (axis for axis, size in zip("xyz", sizes, strict=True) if size == length)
            yield from (f"{name}.{axis}" for axis in named if f"{index}.{axis}" in frame.body.block.at.text)
        if length.is_literal:
            yield str(length.value)

    def _add_parameter(self, wanted: dict[Frame, Num], table: str, kind: str) -> str:
        first = next(iter(wanted))
        if any(frame.caller is None or frame.call is None for frame in wanted):
            raise NoFix(f"the row length has no name here; {BY_HAND}")
        taken = self.added.setdefault(_home(first), {})
        name = self.patch.fresh(first.body, kind, f"{re.findall(r'[A-Za-z0-9_]+', table)[-1]}_{kind}")
        taken[name] = wanted
        arguments: dict[Expr, str] = {}
        for at in dict.fromkeys(frame.call.at for frame in wanted if frame.call):
            calls = {frame: length for frame, length in wanted.items() if frame.call and frame.call.at == at}
            call = next(iter(calls)).call
            assert call is not None
            arguments[call] = self._argument(calls, call, table, kind)
        signatures.add_parameter(self.patch, first.function, f"int {name}", arguments)
        return name

    def _argument(self, calls: dict[Frame, Num], call: Expr, table: str, kind: str) -> str:
        callers = {frame.caller: length for frame, length in calls.items() if frame.caller}
        options = []
        for frame, length in calls.items():
            assert frame.caller is not None
            if (launch := self.launch_of.get(frame)) is not None:
                text = Speller(self.run, frame.caller, launch.site.statement, launch.state).try_number(length)
                options.append([text] if text else [])
            else:
                options.append(list(self._names(frame.caller, length, call)))
        text = next((each for each in options[0] if all(each in others for others in options)), None)
        return text or self._add_parameter(callers, table, kind)


def _home_of(table: Expr) -> Range:
    carrier = carrier_of(table)
    return place_of(carrier) if carrier else table.at.around


def _sum(left: str, right: str) -> str:
    """`i * n + j - 1` needs no parentheses."""
    flat = f"{left} + {right}"
    return flat if expressions.binary(right, "-", "1") == f"{right} - 1" else expressions.binary(left, "+", right)


def _home(frame: Frame) -> Range:
    return frame.body.declaration.name_at.around
