"""The state of one reading of a script: its variables, and the C++ written so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeGuard

import libcst as cst
from msgspec.structs import replace

from fixer.python import numbers
from fixer.python.parsing import Script
from fixer.python.rendering import Block, Code, Line, Vocabulary, code
from fixer.python.spelling import vocabulary_of
from fixer.python.values import (
    Argument,
    Array,
    Call,
    Dtype,
    Function,
    Imported,
    Items,
    Kernel,
    Launch,
    Method,
    Number,
    Scalar,
    Scope,
    Source,
    Store,
    Table,
    Value,
)
from fixer.source.file import Range, SourceFile

MAX_STEPS = 40_000
MAX_UNROLLED = 8
_BY_ADDRESS = "code that could not be read is given the array's memory; check the type that it needs"


def _is_computed(value: Value) -> TypeGuard[Number]:
    return isinstance(value, Number) and bool(value.code.marks) and value.code.text != "1"


class Reader:
    def __init__(self, script: Script, read: Callable[[str], SourceFile | None]) -> None:
        self.script = script
        self.read = read
        self.module = self.scope = Scope()
        self.store: Store = {}
        self.main = self.block = Block(Code("int main(int argc, char** argv)"))
        # The numbers about which nothing is known, declared first so that every block can name them.
        self.unknowns = Block(Code())
        self.sources: dict[object, Source] = {}
        self.launches: list[Launch] = []
        # The C++ expression that each C++ variable was given.
        self.definitions: dict[str, str] = {}
        self.functions: dict[cst.FunctionDef, Function] = {}
        self.callers: dict[cst.FunctionDef, set[cst.BaseExpression]] = {}
        self.stack: list[cst.FunctionDef] = []
        self.statement: cst.CSTNode = script.tree
        self.steps = 0
        # Inside `pytest.raises` and its like, a fault is meant.
        self.expects_failure = False
        declarations = (each for each in script.nodes() if isinstance(each, (cst.Global, cst.Nonlocal)))
        self.unstable = {item.name.value for each in declarations for item in each.names}
        self._numbers: dict[Value, Number] = {}
        self._names: Counter[str] = Counter()
        self._vocabulary: Vocabulary | None = None

    def lookup(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope is not None and (scope, name) not in self.store:
            scope = scope.parent
        if scope is None:
            return Imported(f"builtins.{name}")
        return Value() if name in self.unstable else self.store[scope, name]

    def bind(self, scope: Scope, name: str, value: Value) -> None:
        if name in self.unstable:
            self.escape(value)
        if isinstance(value, Number):
            value = self.variable(name, value)
        elif isinstance(value, Scalar) and value.number is not None:
            value = Scalar(value.dtype, self.variable(name, value.number), value.type_at)
        elif isinstance(value, Items) and not value.is_list and value.items is not None:
            items = [self.variable(name, each) if _is_computed(each) else each for each in value.items]
            value = replace(value, items=items)
        self.store[scope, name] = value
        self._vocabulary = None

    def enter(self, scope: Scope, store: Store | None = None) -> None:
        self.scope, self.store, self._vocabulary = scope, self.store if store is None else store, None

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            self._vocabulary = cache(partial(vocabulary_of, dict(self.store), self.scope, self.definitions))
        return self._vocabulary

    def fresh(self, name: str) -> str:
        """A C++ name. The underscore keeps it apart from keywords and from the names in the CUDA source."""
        self._names[name] += 1
        return f"{name}_" if self._names[name] == 1 else f"V{self._names[name]}_{name}_"

    def variable(self, name: str, number: Number) -> Number:
        name = self.fresh(name)
        self.definitions[name] = number.code.text
        self.emit(code(f"{numbers.type_of(number)} {name} = ", number.code, ";"))
        return replace(numbers.unmarked(number), code=Code(name), looseness=0)

    def number(self, value: Value | None) -> Number:
        """The value where an integer is needed. The same unknown value gives the same variable."""
        if isinstance(value, Scalar) and value.number is not None:
            return value.number
        if value is None or isinstance(value, Number):
            return value or numbers.unknown()
        if value not in self._numbers:
            self._numbers[value] = self.input(numbers.UNKNOWN_CALL)
        return self._numbers[value]

    def untyped(self, number: Number) -> Value:
        """A value of unknown type, which is this number wherever an integer is needed."""
        value = Value()
        self._numbers[value] = number
        return value

    def input(self, source: str) -> Number:
        name = self.fresh("unknown")
        self.unknowns.lines.append(Line(Code(f"long long {name} = {source};")))
        return Number(Code(name))

    def emit(self, line: Code | Callable[[Source], Code], source: Source | None = None, elsewhere: str = "") -> None:
        self.block.lines.append(Line(line, source, elsewhere))

    @contextmanager
    def inside(self, head: Code, is_optional: bool = False) -> Iterator[None]:
        outer, self.block = self.block, Block(head, is_optional=is_optional)
        outer.lines.append(self.block)
        try:
            yield
        finally:
            self.block = outer

    def argument(self, call: Call, position: int | None, name: str) -> Argument | None:
        value, node = call.get(position, name), call.node_of(position, name)
        return None if value is None or node is None else Argument(value, self.place(node))

    def passed_at(self, argument: Argument) -> list[tuple[Launch, Value]]:
        """What each call that reaches the argument passes there."""
        return [(each, own.value) for each in self.launches for own in each.arguments if own.place == argument.place]

    def place(self, node: cst.CSTNode) -> Range:
        return self.script.place(node)

    def escape(self, value: Value, depth: int = 0) -> None:
        """Code that the reader does not follow gets hold of the value."""
        inner: list[Value] = []
        if isinstance(value, (Kernel, Source)):
            (value.source if isinstance(value, Kernel) else value).is_shared = True
        elif isinstance(value, Array):
            if value.making is not None:
                value.making.mentions += 1
                value.making.is_lost |= depth > 0
            if value.is_address:
                value.doubt(_BY_ADDRESS)
        elif isinstance(value, Dtype):
            self.forget(value.array)
        elif isinstance(value, Method):
            inner = [value.receiver]
        elif isinstance(value, Items):
            inner, value.items = value.items or [], None if value.is_list else value.items
        elif isinstance(value, Table):
            inner, value.entries = list(value.entries.values()), {}
        elif isinstance(value, Scope) and not value.is_class:
            for key in [key for key in self.store if key[0] is value]:
                inner.append(self.store[key])
                self.bind(*key, Value())
        for each in inner if depth < 4 else ():
            self.escape(each, depth + 1)

    def lose(self, value: Value) -> None:
        """The reader stops following a variable, though its value is as it was."""
        if not isinstance(value, Scope):
            self.escape(value)

    def forget(self, value: Value) -> None:
        """It has changed, or what the script does next depends on it in a way that is not followed."""
        for key in [key for key, each in self.store.items() if each is value]:
            self.bind(*key, Value())
