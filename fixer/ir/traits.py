"""Answers the standard library's questions about types."""

from __future__ import annotations

from tree_sitter import Node

from fixer.ir import overloads, type_reading
from fixer.ir.scope import Scope
from fixer.ir.types import Form, Type
from fixer.syntax.nodes import name_parts, split_template

_FORMS = {"is_floating_point": Form.FLOAT, "is_pointer": Form.POINTER}


def verdict(scope: Scope, node: Node) -> bool | None:
    """For `std::is_same_v<A, B>`, `std::is_pointer<T>::value` and the like."""
    parts = name_parts(node)
    name, listed = split_template(parts[-2] if len(parts) > 1 and parts[-1].text == b"value" else parts[-1])
    trait = scope.view.text_of(name).removesuffix("_v")
    if listed is None or trait not in ("is_same", *_FORMS):
        return None
    arguments = type_reading.template_arguments(scope, listed)
    types = [
        each for each in arguments if isinstance(each, Type) and (overloads.is_settled(each) or _is_toolkits(each))
    ]
    if not types or len(types) != len(arguments):
        return None
    if trait in _FORMS:
        return types[0].form is _FORMS[trait]
    if types[0].key.lstrip("_") != types[-1].key.lstrip("_"):
        return False
    # A key leaves out `const`, and the sign of `signed char`.
    return None if any(each.const or each.pointee.const or each.size == 1 for each in types) else True


def _is_toolkits(type: Type) -> bool:
    """One of CUDA's short floating-point types, which go by their names with and without the leading `__`."""
    return type.key.lstrip("_").startswith(("half", "nv_bfloat", "nv_fp")) and type.form is Form.LIBRARY
