"""Turns `T**` into `T*` in the declarations and the casts on a buffer's way."""

from __future__ import annotations

import re

from fixer.ir import nodes
from fixer.ir.functions import Function
from fixer.ir.nodes import Storage, Variable
from fixer.ir.records import Field
from fixer.ir.types import Type
from fixer.memory.events import Run
from fixer.memory.flatness import innermost
from fixer.preprocess.scanning import find_word
from fixer.repair import signatures
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.symbolic.numbers import ZERO
from fixer.syntax.view import Span

from .carriers import BY_HAND, Carrier, Web, depth_of, place_of, type_argument

_STAR = r"\s*(?:const\b|__restrict__|__restrict\b)?\s*\*"


def _flat(text: str, type_: Type) -> str:
    """A declarator, a parameter or a type name, with one star left."""
    stars = depth_of(type_) - 1
    if found := re.search(rf"\*(?:{_STAR}){{{stars}}}", text):
        return text[: found.start()] + "*" + text[found.end() :]
    if stars == 1 and "*" in text and (found := re.search(r"\s*\[[^][]*\]\s*$", text)):
        return text[: found.start()]
    leaf = innermost(type_)
    for named, star in ((type_, "*"), (type_.pointee, "")):
        found = re.search(rf"(?:\w+::)*\b{re.escape(named.alias.rpartition('::')[2])}\b", text) if named.alias else None
        if found and not leaf.alias_scope and (star or not named.alias_scope):
            return text[: found.start()] + _leaf_name(leaf) + star + text[found.end() :]
    raise NoFix(f"the type of `{text}` is named elsewhere; {BY_HAND}")


def _leaf_name(leaf: Type) -> str:
    return "const " * leaf.const + (leaf.alias or leaf.key)


def _fits(cast: nodes.Cast) -> bool:
    given, leaf = cast.operand.type.pointee, innermost(cast.type)
    return (given.key == leaf.key and (leaf.const or not given.const)) or cast.operand.constant == ZERO


def flat_cast(cast: nodes.Cast) -> str:
    """The cast to a flat pointer, or its operand if that is one already."""
    if _fits(cast) or cast.type_at is None:
        return source(cast.operand.at)
    written = source(cast.type_at)
    return source(cast.at).replace(written, _flat(written, cast.type), 1)


class Retyper:
    def __init__(self, run: Run, web: Web, patch: Patch) -> None:
        self.run = run
        self.web = web
        self.patch = patch

    def plan(self) -> None:
        for carrier in self.web.carriers.values():
            self._redeclare(carrier)
        for value in self.web.values:
            if isinstance(value, nodes.Cast):
                is_needless = self.web.has(value.operand)
                self.patch.replace(value.at, source(value.operand.at) if is_needless else flat_cast(value))
            elif isinstance(value, nodes.Call) and (written := type_argument(value)):
                leaf, given = innermost(value.type), value.function.arguments[0]
                star = "*" * (isinstance(given, Type) and given.key == value.type.key)
                self.patch.replace(written, _leaf_name(leaf) + star)

    def _redeclare(self, carrier: Carrier) -> None:
        if isinstance(carrier, Function):
            self._result(carrier)
        elif isinstance(carrier, Field):
            self._require_all_uses(carrier)
            declared = carrier.declaration
            self._declarator(declared.at, declared.view.span(declared.declarator), carrier.type)
        elif carrier.storage is Storage.PARAMETER:
            self._parameter(carrier)
        else:
            if carrier.storage is Storage.GLOBAL:
                self._require_all_uses(carrier)
            if "auto" not in carrier.declaration.text:
                self._declarator(carrier.declaration, carrier.declarator, carrier.type)

    def _declarator(self, declaration: Span, declarator: Span, type_: Type) -> None:
        own = declarator.text.partition("=")[0]
        start = declarator.start
        if own.count("*") < 2 and "[" not in own and "," not in re.sub(r"\(.*\)", "", declaration.text):
            # A `typedef` holds the stars, and no other name shares it.
            start = declaration.start
        self._rewrite(Span(declarator.view, start, declarator.start + len(own.rstrip())), type_)

    def _parameter(self, parameter: Variable) -> None:
        bodies = [each for each in self.web.frames if any(other.at == parameter.at for other in each.parameters)]
        frames = [frame for body in bodies for frame in self.web.frames[body]]
        function, position = frames[0].function, [each.at for each in bodies[0].parameters].index(parameter.at)
        if all(isinstance(each.call, (nodes.Launch, nodes.Call)) for each in frames) and function.record is None:
            signatures.require_all_calls(self.patch, function, [each.call for each in frames if each.call])
        for each in function.declarations:
            self._rewrite(each.view.span(each.parameters[position]), parameter.type)

    def _result(self, function: Function) -> None:
        frames = [each for each in self.run.frames if place_of(each.function) == place_of(function)]
        is_virtual = function.record is not None and function.record.is_virtual(function.name)
        if not frames or is_virtual or function.name.startswith("operator") or function.return_type.alias_scope:
            raise NoFix(f"`{function.name}` gives a table too; change it to a flat pointer by hand")
        # A call that the run skipped is mended too, if it stands in a function that ran.
        calls = [each.expression for each in self.web.uses if getattr(each.expression, "function", None) is function]
        signatures.require_all_calls(self.patch, function, calls + [each.call for each in frames if each.call])
        for each in signatures.declarations_of(function):
            self._rewrite(Span(each.view, each.at.start, each.name_at.start), function.return_type)

    def _rewrite(self, at: Span, type_: Type) -> None:
        written = exact(at)
        text = self.patch.file(written.path).text[written.start : written.end]
        self.patch.replace(written, _flat(text, type_.plain))

    def _require_all_uses(self, carrier: Carrier) -> None:
        """A member or a global may be used by functions that the run did not reach."""
        seen = [place_of(carrier), *(each.declaration.at.around for each in self.web.frames)]
        for path in self.run.model.program.inclusions:
            code = self.patch.scan(path).code
            for at in find_word(code, carrier.name):
                is_indexed = code[at + len(carrier.name) :].lstrip().startswith("[")
                is_seen = any(each.path == path and each.start <= at < each.end for each in seen)
                if not is_seen and (is_indexed or isinstance(carrier, Variable)):
                    raise NoFix(f"`{carrier.name}` is also used by code that could not be followed; {BY_HAND}")
