"""Lists every way in which a program copies or moves a class, to learn which special members it needs."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.construction import copier, transfer_of
from fixer.ir.functions import Body, Function
from fixer.ir.nodes import Construct, Expr, Storage, Transfer, Variable
from fixer.ir.records import Record
from fixer.ir.types import Form, Type
from fixer.memory import mentions
from fixer.memory.events import ObjectCopy, Run
from fixer.repair.patch import NoFix

_ASSIGNS_ELEMENTS = ("erase", "insert", "emplace", "sort", "stable_sort", "reverse", "rotate", "remove_if", "swap")
_MOVES_ELEMENTS = ("push_back", "resize", "reserve", "shrink_to_fit")
_OUTLIVES = "a copy that does not own the memory may outlive the object that does"


class Inventory:
    def __init__(self, run: Run, owner: Record) -> None:
        self.run = run
        self.owner = owner
        self.copies = self.moves = self.move_assigns = self.copy_assigns = self.copies_on_device = False
        # Sources that are never read again, and so can hand their memory on.
        self.last_uses: dict[object, Expr] = {}
        self.aggregates: list[Construct] = []
        self.doubt = ""
        self.has_owning_copies = _copies_deeply(run, owner)
        # Vectors that start as copies of temporaries.
        self.filled: list[Construct] = []
        self._has_named_copy = False
        self._seen: set[Expr] = set()
        bodies = {frame.body: frame.function for frame in run.frames}
        self._device = {frame.body for frame in run.frames if frame.on_device}
        reached = {body.declaration.at.around for body in bodies}
        names = {owner.name, *(each.record.name for each in run.of(ObjectCopy) if self.holds(each.record.type))}
        for function, body in mentions.bodies_naming(run.model, *names):
            if body.declaration.at.around not in reached:
                bodies[body] = function
        for body, function in bodies.items():
            self._read(function, body)
        if self._has_named_copy and (self.move_assigns or self.copy_assigns):
            self.doubt = "an assignment may release memory that a copy still points to"
        self.doubt = "" if self.has_owning_copies else self.doubt
        if others := mentions.unread_users(run.model, owner.declaration):
            self.doubt = f"{others[0]} also uses the class, and its copies were not read"

    def holds(self, type_: Type) -> bool:
        """Whether copying a value of the type copies the class member by member."""
        type_ = type_.element
        record = type_.record
        if record is None:
            arguments = (each for each in (type_.target, *type_.arguments) if isinstance(each, Type))
            return type_.form is Form.LIBRARY and "_ptr" not in type_.family and any(map(self.holds, arguments))
        if record.declaration is self.owner.declaration:
            return True
        parts = (*record.base_types, *(field.type for field in record.own_fields))
        return copier(record, record.name, Transfer.COPY) is None and any(map(self.holds, parts))

    def _read(self, function: Function, body: Body) -> None:
        self.moves |= not function.is_constructor and self.holds(function.return_type)
        for _, value in body.initializers:
            if isinstance(value, Construct) and self._is_copy(value):
                events = [each for each in self.run.of(ObjectCopy) if each.expression is value]
                is_brief = bool(events) and all(each.purpose != "stored" for each in events)
                self._kept(body, value, value.arguments[0], is_brief)
        for node in mentions.code_of(body):
            self._visit(body, node)

    def _is_copy(self, expression: Expr | None) -> bool:
        return (
            isinstance(expression, Construct) and expression.transfer is Transfer.COPY and self.holds(expression.type)
        )

    def _visit(self, body: Body, node: nodes.Node) -> None:
        if isinstance(node, nodes.Declare):
            for variable in node.variables:
                if isinstance(variable.initializer, Construct) and self._is_copy(variable.initializer):
                    self._named_copy(body, variable, variable.initializer)
        elif isinstance(node, nodes.Return) and node.value is not None and self._is_copy(node.value):
            root = nodes.root_of(node.value)
            is_borrowed = isinstance(root, nodes.This) or (isinstance(root, nodes.Name) and _is_foreign(root.variable))
            self._kept(body, node.value, nodes.uncopied(node.value), is_borrowed)
        elif isinstance(node, nodes.Loop) and node.item is not None:
            self.copies |= self.holds(node.item.type)
        elif isinstance(node, nodes.Assign) and self.holds(node.target.type):
            self._assignment(body, node.target, node.value)
        elif isinstance(node, nodes.Call) and node.function.name == "operator=" and node.receiver is not None:
            if self.holds(node.receiver.type) and self.holds(node.arguments[0].type):
                self._assignment(body, node.receiver, node.arguments[0])
        elif isinstance(node, nodes.ExternalCall):
            self._library_call(body, node)
        elif isinstance(node, nodes.Lambda):
            self.copies |= any(self._is_copy(value) for _, value in node.copies)
        elif (
            isinstance(node, nodes.New) and isinstance(node.initializer, Construct) and self._is_copy(node.initializer)
        ):
            self._kept(body, node.initializer, node.initializer.arguments[0], is_brief=False)
        elif isinstance(node, Construct) and self.holds(node.type) and node not in self._seen:
            self._construction(body, node)

    def _construction(self, body: Body, node: Construct) -> None:
        self.copies |= node.transfer is Transfer.COPY
        self.moves |= node.transfer is Transfer.MOVE
        self.copies_on_device |= node.transfer is not None and body in self._device
        if node.transfer is not None or not node.arguments:
            return
        if node.type.family == "vector" and node.arguments[-1].at != node.at:
            self.moves = True
            self.filled += [] if self.has_owning_copies else [node]
        if node.type.record is not None and node.type.record.declaration is self.owner.declaration:
            self.aggregates += [node] if node.constructor is None else []

    def _named_copy(self, body: Body, variable: Variable, copy: Construct) -> None:
        source = copy.arguments[0]
        if _is_replaced_next(body, source):
            self._hand_on(copy, source)
            return
        self._has_named_copy = True
        leaves = any(_hands_on(node, variable) for node in nodes.walk(body.block))
        self._kept(body, copy, source, is_brief=not leaves and variable.storage is Storage.LOCAL)

    def _kept(self, body: Body, copy: Expr, source: Expr, is_brief: bool) -> None:
        """A copy that lives on after its statement."""
        if not is_brief and _is_last_use(body, source):
            self._hand_on(copy, source)
        else:
            self.copies = True
            self.doubt = self.doubt if is_brief else _OUTLIVES

    def _hand_on(self, copy: Expr, source: Expr) -> None:
        self._seen.add(copy)
        self.last_uses[source.at] = source
        self.moves = True

    def _assignment(self, body: Body, target: Expr, value: Expr) -> None:
        source = nodes.uncopied(value)
        self._seen.add(value)
        self.moves = self.move_assigns = True
        if transfer_of(source) is not Transfer.COPY:
            return
        if _is_last_use(body, source) or _is_replaced_next(body, source):
            self._hand_on(value, source)
            return
        is_only = not self.copy_assigns and not getattr(nodes.variable_of(source), "writes", True)
        self.copies = self.copy_assigns = True
        self.doubt = self.doubt if is_only and _outlives(source, target) else _OUTLIVES

    def _library_call(self, body: Body, call: nodes.ExternalCall) -> None:
        given = [each for each in call.arguments if self.holds(each.type)]
        in_container = call.receiver is not None and self.holds(call.receiver.type)
        # The objects themselves, as for `swap`, or a container that gives iterators to them.
        named = (part for each in call.arguments for part in (each, nodes.root_of(each), _container_of(each)))
        iterates = any(self.holds(each.type) for each in named)
        if call.name in _ASSIGNS_ELEMENTS and (in_container or iterates):
            self.moves = self.move_assigns = True
        self.moves |= in_container and call.name in _MOVES_ELEMENTS
        for argument in given if call.name not in ("swap", "sizeof") else ():
            source = argument.arguments[0] if isinstance(argument, Construct) and argument.transfer else argument
            if call.name in ("assign", "resize") and not self.has_owning_copies:
                raise NoFix("a vector is filled with copies of one object; add each element with `emplace_back`")
            if transfer_of(source) is Transfer.COPY:
                self._kept(body, argument, source, call.receiver is not None and _outlives(source, call.receiver))
            else:
                self.moves = True


def _copies_deeply(run: Run, owner: Record) -> bool:
    """Whether the class's copy constructor does work of its own, and no copy that it made was seen to share."""
    written = copier(owner, owner.name, Transfer.COPY)
    body = written.body(device=False) if written else None
    if body is None:
        return False
    code = list(mentions.code_of(body))
    calls = (each for each in code if isinstance(each, (nodes.Call, nodes.ExternalCall, nodes.New)))
    counts = any(isinstance(each, nodes.Assign) and each.operator for each in code)
    delegates = any(field is None and value.type.record is owner for field, value in body.initializers)
    works = counts or delegates or any(getattr(each, "name", "") not in ("printf", "puts", "memcpy") for each in calls)
    made = (each for each in run.of(ObjectCopy) if each.purpose != "assignment" and each.transfer is Transfer.COPY)
    return works and not any(each.doubly_owned and each.record.declaration is owner.declaration for each in made)


def _container_of(iterator: Expr) -> Expr:
    calls = (each for each in nodes.walk(iterator) if isinstance(each, nodes.ExternalCall))
    return next((each.receiver for each in calls if each.receiver and each.name.endswith(("begin", "end"))), iterator)


def _is_foreign(variable: Variable) -> bool:
    """Whether it names an object that lives longer than its function's call."""
    return variable.storage in (Storage.GLOBAL, Storage.STATIC) or variable.type.form in (Form.REFERENCE, Form.POINTER)


def _outlives(source: Expr, holder: Expr) -> bool:
    first, second = (nodes.variable_of(nodes.root_of(each)) for each in (source, holder))
    if first is None or second is None or _is_foreign(second):
        return False
    return _is_foreign(first) or first.storage is Storage.PARAMETER or first.scope_end >= second.scope_end


def _hands_on(node: nodes.Node, variable: Variable) -> bool:
    """Whether the node returns the variable or moves from it."""
    is_move = isinstance(node, nodes.Cast) and node.type_at is None
    given = node.value if isinstance(node, nodes.Return) else node if is_move and isinstance(node, Expr) else None
    return given is not None and nodes.variable_of(given) is variable


def _is_last_use(body: Body, source: Expr) -> bool:
    variable = source.variable if isinstance(source, nodes.Name) else None
    if variable is None or _is_foreign(variable) or variable.type.const:
        return False
    loops = (each for each in nodes.walk(body.block) if isinstance(each, nodes.Loop) and each.at.holds(source.at))
    is_fresh = all(each.at.holds(variable.at) for each in loops)
    return is_fresh and all(use.at.start <= source.at.start for use in variable.uses)


def _is_replaced_next(body: Body, source: Expr) -> bool:
    """Whether the next statement assigns to the source, as in a swap written out."""
    for block in (each for each in nodes.walk(body.block) if isinstance(each, nodes.Block)):
        for statement, following in zip(block.statements, block.statements[1:], strict=False):
            assigned = following.expression if isinstance(following, nodes.Evaluate) else None
            if statement.at.holds(source.at) and isinstance(assigned, nodes.Assign):
                names = (each.at.text for each in nodes.walk(assigned.value))
                if assigned.target.at.text == source.at.text and source.at.text not in names:
                    return True
    return False
