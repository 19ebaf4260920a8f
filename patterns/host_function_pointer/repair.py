"""Takes the address on the device, in a `__device__` variable, and fetches it from there."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.nodes import Expr, FunctionName, Variable
from fixer.ir.types import Form
from fixer.memory.events import Frame, Launch, PointerCall, Run
from fixer.memory.objects import needs_destruction
from fixer.memory.origins import statement_holding
from fixer.memory.state import read
from fixer.memory.values import UNDEFINED, Aggregate, Code, Key, Value
from fixer.repair import naming
from fixer.repair.checks import check_launch, checked
from fixer.repair.givens import has_effects
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spots import Spot, spot_in, spot_of
from fixer.repair.transfers import Transfers, nested
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.rewrite.templates import render
from fixer.symbolic.numbers import ZERO
from fixer.syntax.view import Span


class Planner:
    def __init__(self, run: Run, patch: Patch, group: list[tuple[Launch, PointerCall, Code]]) -> None:
        self.run = run
        self.patch = patch
        self.group = group
        self.taken = {code.taken.at: code.taken for _, _, code in group}
        self.symbols: dict[str, str] = {}

    def plan(self) -> None:
        self.patch.title = "Take the address on the device"
        for function in dict.fromkeys(code.function for _, _, code in self.group):
            self._compile_for_device(function)
        at = next(iter(self.taken))
        frame = next((each for each in reversed(self.run.frames) if each.body.declaration.at.holds(at)), None)
        table = next((each for each in self.run.statics if each.declaration.holds(at)), None)
        if self._host_needs_it():
            self._translate_at_launches()
        elif table is not None and table.storage is nodes.Storage.GLOBAL:
            self._move_to_device(table)
        elif frame is None:
            self._translate_at_launches()
        else:
            self._fetch_where_taken(frame)
        for launch in {each.expression.at: each for each, _, _ in self.group}.values():
            if launch.expression.at.written is not None:
                check_launch(self.patch, spot_of(launch.site))

    def _compile_for_device(self, function: Function) -> None:
        if function.is_kernel or function.definition is None:
            raise NoFix("a kernel can call only a `__device__` function whose address was taken on the device")
        if "device" not in function.spaces:
            for each in {exact(each.name_at): each for each in function.declarations}.values():
                self.patch.prefix(each.at, "__device__ " if function.spaces else "__host__ __device__ ")

    def _host_needs_it(self) -> bool:
        """Whether host code may call or compare the same pointer, which must then stay a host address."""
        may_call = any(code.function.spaces != {"device"} for _, _, code in self.group)
        functions = {code.function for _, _, code in self.group}
        for body in {each.body for each in self.run.frames if not each.on_device}:
            for node in nodes.walk(body.block):
                if may_call and isinstance(node, nodes.IndirectCall) and not _is_lambda(node.callee):
                    return True
                if isinstance(node, nodes.Binary) and any(
                    getattr(_bare(each), "function", None) in functions and isinstance(_bare(each), FunctionName)
                    for each in (node.left, node.right)
                ):
                    return True
        return False

    def _move_to_device(self, table: Variable) -> None:
        """Its initialiser is then read by the device compiler. `device-symbol` mends the host's uses of it."""
        leaves = (
            [each for each in nodes.walk(table.initializer) if not isinstance(each, (nodes.Construct, nodes.Address))]
            if table.initializer
            else []
        )
        only_functions = all(isinstance(each, (FunctionName, nodes.Integer)) for each in leaves)
        is_alone = table.declaration.text[table.declarator.end - table.declaration.start :].count("=") <= 1
        if only_functions and is_alone and not table.writes and table.type.element.form is not Form.RECORD:
            self.patch.title = f"Keep `{table.name}` on the device"
            self.patch.prefix(table.declaration, "__device__ ")
        else:
            self._translate_at_launches()

    def _pointer_type(self, spot: Spot, name: Expr) -> str:
        aliases = [
            call.expression.callee.type.alias
            for _, call, _ in self.group
            if isinstance(call.expression, nodes.IndirectCall)
        ]
        callee = self.group[0][1].expression
        assert isinstance(callee, nodes.IndirectCall)
        is_global = callee.callee.type.alias_scope is None and callee.callee.type.form is Form.POINTER
        if aliases[0] and len(set(aliases)) == 1 and is_global and self._is_declared_ahead(spot, aliases[0]):
            return aliases[0]
        return f"decltype(&{source(name.at)})"

    def _is_declared_ahead(self, spot: Spot, alias: str) -> bool:
        found = spot.body.scope.in_namespaces(alias)
        own = spot.body.declaration
        return any(
            not each.templates and (each.view is not own.view or each.node.start_byte < own.node.start_byte)
            for each in found
        )

    def _fetch(self, spot: Spot, name: Expr, into: str) -> str:
        """The statements that put the function's device address into a host lvalue."""
        patch, text = self.patch, source(name.at)
        if spot.body.scope.view.file.suffix not in (".cu", ".cuh", ".h", ".hpp") or "device" in spot.function.spaces:
            raise NoFix("take the address in a `__device__` variable, and fetch it with `cudaMemcpyFromSymbol`")
        type_, owner = self._pointer_type(spot, name), spot.body.declaration.owner
        is_member = (
            isinstance(name, FunctionName)
            and name.function.record is not None
            and name.function.record is spot.function.record
        )
        if set(re.findall(r"\w+", text)) & set(spot.body.scope.bindings) or (is_member and (owner or "::" not in text)):
            return self._fetch_by_kernel(spot, text, type_, into)
        if text not in self.symbols:
            stem = "_".join(re.findall(r"\w+", text.rpartition("::")[2]))
            self.symbols[text] = naming.device_name(patch, spot, stem, kind="address")
            is_header = spot.body.scope.view.file.suffix != ".cu"
            patch.add_ahead_of(
                spot.body.declaration, f"{'static ' * is_header}__device__ {type_} {self.symbols[text]} = {text};"
            )
            self._claim_file(spot)
        return checked(patch, spot, f"cudaMemcpyFromSymbol(&{into}, {self.symbols[text]}, sizeof({into}))")

    def _claim_file(self, spot: Spot) -> None:
        """Two fixes of one round must not pick the same name at namespace level."""
        view = spot.body.scope.view
        self.patch.claim(view.span(view.root))

    def _fetch_by_kernel(self, spot: Spot, function: str, type_: str, into: str) -> str:
        """A name that depends on its surroundings cannot initialise a variable at namespace level."""
        patch, transfers = self.patch, Transfers(self.patch, spot)
        if "" not in self.symbols:
            kernel = naming.function_name(spot.body.scope.inclusion.scan.code, "take", "address")
            self.symbols[""] = patch.fresh(spot.body, kernel)
            patch.add_ahead_of(
                spot.body.declaration, render(__file__, "take_address", name=self.symbols[""]).rstrip("\n")
            )
            self._claim_file(spot)
        slot, size = naming.device_name(patch, spot, into, kind="address"), f"sizeof({into})"
        lines = [
            f"{type_}* {slot};",
            transfers.allocate(slot, size),
            f"{self.symbols['']}<{type_}, {function} ><<<1, 1>>>({slot});".replace(" ><<<", "><<<"),
            transfers.call("cudaGetLastError"),
            transfers.download(f"&{into}", slot, size),
            transfers.free(slot),
        ]
        return "\n".join(lines)

    def _fetch_where_taken(self, frame: Frame) -> None:
        block = frame.body.block
        parents = {child: node for node in nodes.walk(block) for child in nodes.children(node)}
        # A branch that this run did not take has the same fault.
        names = [
            each
            for each in parents
            if isinstance(each, FunctionName) and (each.at in self.taken or each.function.spaces == {"device"})
        ]
        if not any(each.at in self.taken for each in names):
            self._translate_at_launches()
            return
        fetched: dict[str, tuple[Spot, str]] = {}
        for name in sorted(names, key=lambda each: each.at.start):
            whole = parents[name] if isinstance(parents[name], nodes.Address) else name
            statement = statement_holding(block, name.at)
            assert isinstance(whole, Expr) and statement is not None
            spot = spot_in(frame, statement)
            if self._fetch_in_place(spot, name, whole, parents[whole]):
                continue
            if (
                isinstance(statement, nodes.Declare)
                and any(each.storage is nodes.Storage.STATIC for each in statement.variables)
                and "constexpr" in statement.at.text
            ):
                raise NoFix("a device address is not known at compile time; fetch it with `cudaMemcpyFromSymbol`")
            earlier = fetched.get(name.at.text)
            if (
                earlier is None
                or all(each is not earlier[0].statement.parent for each in nodes.ancestors(statement))
                or earlier[0].is_lone_body
            ):
                fetched[name.at.text] = earlier = spot, self._fetch_to_local(spot, name)
            self.patch.replace(whole.at, earlier[1])

    def _fetch_to_local(self, spot: Spot, name: FunctionName) -> str:
        local = naming.plain_name(self.patch, spot, naming.stem_of(name.function.name), "address")
        # A `case` must not jump over a declaration.
        switches = [each for each in nodes.ancestors(spot.statement) if isinstance(each, nodes.Switch)]
        home = spot.moved_to(switches[-1]) if switches else spot
        self.patch.before(home, f"{self._pointer_type(spot, name)} {local};", declares=True)
        code = self._fetch(spot, name, local)
        self.patch.before(spot, code, declares="\n" in code)
        return local

    def _fetch_in_place(self, spot: Spot, name: FunctionName, whole: Expr, parent: nodes.Node) -> bool:
        """`f = add;` and `Op f = add;` need no second variable."""
        statement = spot.statement
        if isinstance(parent, nodes.Assign) and getattr(statement, "expression", None) is parent:
            if any(isinstance(each, (nodes.Assign, nodes.Call)) for each in nodes.walk(parent.target)):
                return False
            code = self._fetch(spot, name, source(parent.target.at))
            self.patch.replace_statement(spot, code, declares="\n" in code)
            return True
        if parent is not statement or not isinstance(statement, nodes.Declare) or len(statement.variables) > 1:
            return False
        [variable] = statement.variables
        ahead = statement.at.view.text[statement.at.start : whole.at.start].rstrip()
        if not ahead.endswith("=") or re.search(r"\b(auto|static|constexpr)\b", ahead) or variable.type.const:
            return False
        self.patch.replace(Span(whole.at.view, statement.at.start + len(ahead[:-1].rstrip()), whole.at.end), "")
        self.patch.after(spot, self._fetch(spot, name, variable.name))
        return True

    def _translate_at_launches(self) -> None:
        """Keep the host's pointer, and give each launch the device address that goes with it."""
        places: dict[Span, tuple[Launch, Expr, dict[Key, dict[str, Code]]]] = {}
        for launch, _, code in self.group:
            given = [(each, key) for each in launch.arguments for key in _keys_of(launch, each.value, code)]
            if not given:
                raise NoFix("the host needs this pointer too; fetch a second one with `cudaMemcpyFromSymbol`")
            for each, key in given:
                keys = places.setdefault(each.expression.at, (launch, each.expression, {}))[2]
                keys.setdefault(key, {})[code.taken.at.text] = code
        for launch, argument, keys in places.values():
            self._require_plain_launch(launch, argument, [code for codes in keys.values() for code in codes.values()])
            if () in keys:
                self._translate(launch, argument, list(keys[()].values()))
            else:
                self._translate_members(launch, argument, keys)

    def _translate_members(self, launch: Launch, argument: Expr, keys: dict[Key, dict[str, Code]]) -> None:
        """The launch gets a copy of the object, with the device's addresses in it."""
        patch, spot, record = self.patch, spot_of(launch.site), argument.type.record
        if record is None or needs_destruction(argument.type) or has_effects(argument):
            raise NoFix("the host needs this pointer too; fetch a second one with `cudaMemcpyFromSymbol`")
        local = naming.plain_name(patch, spot, "device", naming.words_in(record.name)[-1])
        lines = [f"{spell_type(argument.type.with_const(False), spot.body.scope)} {local} = {source(argument.at)};"]
        for key, codes in keys.items():
            field = record.fields.get(str(key[0]))
            if len(key) > 1 or field is None or field.type.const or field.declaration.access != "public":
                raise NoFix("the host needs this pointer too; fetch a second one with `cudaMemcpyFromSymbol`")
            member, host = f"{local}.{field.name}", expressions.member(source(argument.at), field.name)
            if all(map(_is_host_address, self._held_by(launch, argument, key))):
                lines.append(f"{member} = {patch.style(spot.written.path).null};")
            tests = (
                nested(f"if ({host} == {source(each.taken.at)})", [self._fetch(spot, each.taken, member)])[0]
                for each in codes.values()
            )
            lines.append(" else ".join(tests))
        patch.before(spot, "\n".join(lines), declares=True)
        patch.replace(argument.at, local)

    def _held_by(self, launch: Launch, argument: Expr, key: Key) -> list[Value]:
        """What the argument, or a member of it, may be in any run of the launch."""
        same = (each for each in self.run.of(Launch) if each.expression.at == launch.expression.at)
        given = ((each, one.value) for each in same for one in each.arguments if one.expression.at == argument.at)
        held = ((each, read(value.cells, key) if isinstance(value, Aggregate) else value) for each, value in given)
        return [option for each, value in held for option in each.state.options(value)]

    def _require_plain_launch(self, launch: Launch, argument: Expr, codes: list[Code]) -> None:
        if not isinstance(launch.expression, nodes.Launch) or any(
            isinstance(each, nodes.Assign) for each in nodes.walk(argument)
        ):
            raise NoFix("fetch the device address with `cudaMemcpyFromSymbol`, and pass that")
        own = launch.site.frame.body.declaration
        for code in codes:
            declared = code.function.declaration
            if declared.view is own.view and declared.node.start_byte > own.node.start_byte:
                raise NoFix(
                    f"`{code.function.name}` is declared after the launch; fetch its device address in the caller"
                )

    def _translate(self, launch: Launch, argument: Expr, codes: list[Code]) -> None:
        patch, spot, host = self.patch, spot_of(launch.site), source(argument.at)
        local = naming.plain_name(patch, spot, "device", naming.stem_of(host))
        type_ = self._pointer_type(spot, codes[0].taken)
        values = self._held_by(launch, argument, ())
        if all(isinstance(each, Code) and each.function is codes[0].function and not each.on_device for each in values):
            lines = [f"{type_} {local};", self._fetch(spot, codes[0].taken, local)]
        else:
            is_all_known = all(map(_is_host_address, values))
            lines = [f"{type_} {local} = {patch.style(spot.written.path).null if is_all_known else host};"]
            for code in codes:
                lines += nested(f"if ({host} == {source(code.taken.at)})", [self._fetch(spot, code.taken, local)])
        patch.before(spot, "\n".join(lines), declares=True)
        patch.replace(argument.at, local)


def _keys_of(launch: Launch, argument: Value, code: Code) -> list[Key]:
    """Where an argument holds the address: in some members, or as its own value, which has the empty key."""
    held = argument.cells if isinstance(argument, Aggregate) else {(): argument}
    return [key for key, value in held.items() if code in launch.state.options(value)]


def _is_host_address(value: Value) -> bool:
    return value in (ZERO, UNDEFINED) or (isinstance(value, Code) and not value.on_device)


def _bare(expression: Expr) -> Expr:
    return expression.operand if isinstance(expression, nodes.Address) else expression


def _is_lambda(callee: Expr) -> bool:
    variable = nodes.variable_of(callee)
    return isinstance(variable.initializer if variable else callee, nodes.Lambda)
