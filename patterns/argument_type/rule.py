"""A launch from Python passes bytes without looking at the kernel's parameters, and these do not fit them."""

from __future__ import annotations

from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.types import Form, Type
from fixer.memory.events import Launch, Operand, Run
from fixer.program.declarations import FunctionDeclaration
from fixer.rules.rule import Fault, Phase, Rule
from fixer.rules.wording import kernel_name, origin, quoted
from fixer.source.file import RENDERED_HOST

_HALVES = ("half", "__half")
_KINDS = {"python_int": "a Python int", "python_float": "a Python float"}
_REFUSED = {"refused_int": "a Python int", "refused_float": "a Python float"}


def _judge(run: Run) -> Iterator[Fault]:
    if not run.entry.declaration.view.file.path.endswith(RENDERED_HOST):
        return
    for launch in run.of(Launch):
        if launch.site.frame.function is not run.entry:
            continue
        spoiled: list[object] = [launch, *(each.region for each in launch.arguments if each.region)]
        if launch.kernel is None:
            yield from _miscounted(run, launch, spoiled)
            continue
        for position, (argument, wanted) in enumerate(
            zip(launch.arguments, launch.kernel.parameter_types, strict=False)
        ):
            if given := _misfit(launch, position, argument, wanted):
                is_retypable = _before_cast(argument).type.is_address == wanted.is_address
                taken = f"{kernel_name(launch)} takes `{wanted.alias or wanted.key}`"
                yield Fault(
                    at=argument.expression.at,
                    message=f"{quoted(argument.expression)} is {given}, but {taken}",
                    trace=origin(argument.region) if argument.region else [],
                    subjects=spoiled,
                    note="" if is_retypable else "check the order of the arguments",
                    event=launch,
                )


def _miscounted(run: Run, launch: Launch, spoiled: list[object]) -> Iterator[Fault]:
    name, program = launch.expression.at.text.partition("<<<")[0], run.model.program
    kernels = [each for each in program.lookup(program.root, name) if isinstance(each, FunctionDeclaration)]
    if len(kernels) != 1 or kernels[0].is_variadic or kernels[0].node.has_error or kernels[0].templates:
        return
    [kernel] = kernels
    listed = kernel.view.text_of(kernel.parameter_list)
    # A name that stands alone is a macro or a placeholder, which may be any number of parameters.
    is_plain = all(each.child_by_field_name("declarator") for each in kernel.parameters) and "placeholder" not in listed
    if is_plain and len(kernel.parameters) != len(launch.arguments):
        yield Fault(
            at=launch.expression.at,
            message=f"kernel `{name}` takes {len(kernel.parameters)} arguments, but is given {len(launch.arguments)}",
            trace=[(kernel.name_at, "its parameters are declared here")],
            subjects=spoiled,
            note="pass one argument for each parameter",
            event=launch,
        )


def _before_cast(argument: Operand) -> nodes.Expr:
    """Without the cast that keeps C++ from checking its type."""
    return argument.expression.operand if isinstance(argument.expression, nodes.Cast) else argument.expression


def _is_real(type_: Type) -> bool:
    return type_.form is Form.FLOAT or type_.key in _HALVES


def _name(type_: Type) -> str:
    return f"{'float' if _is_real(type_) else 'uint' if type_.unsigned else 'int'}{8 * (type_.size or 0)}"


def _misfit(launch: Launch, position: int, argument: Operand, wanted: Type) -> str:
    """What the argument is, if the kernel would read something else from it."""
    expression = _before_cast(argument)
    if expression.type.is_address:
        if wanted.is_address:
            return _wrong_elements(launch, argument, expression.type.pointee, wanted.pointee)
        # A 64-bit integer can hold an address, and a small NumPy array is passed by value.
        is_on_device = (
            argument.region is not None and argument.region.allocation and "cuda" in argument.region.allocation.api
        )
        return (
            "an array"
            if is_on_device and (wanted.form is Form.FLOAT or (wanted.is_arithmetic and wanted.size != 8))
            else ""
        )
    if not isinstance(expression, nodes.Cast) or expression.type_at is None:
        return ""
    given, written = expression.type, expression.type_at.text
    if not (given.is_arithmetic or _is_real(given)) or not (
        wanted.is_arithmetic or _is_real(wanted) or wanted.is_address
    ):
        return ""
    described = _KINDS.get(written) or _REFUSED.get(written) or f"a scalar of {_name(given)}"
    if wanted.is_address:
        return described if _is_real(given) else ""
    if written in _REFUSED:
        return f"{described} (PyCUDA passes only NumPy scalars)"
    if _is_real(given) or _is_real(wanted):
        return described if (_is_real(given), given.size) != (_is_real(wanted), wanted.size) else ""
    # The low bytes of a wider integer are the same number, unless it pushes the next arguments out of place.
    is_short = (given.size or 0) < (wanted.size or 0)
    return described if is_short or (written == "packed_int64" and _shifts_others(launch, position)) else ""


def _shifts_others(launch: Launch, position: int) -> bool:
    sizes = [each.size or 0 for each in launch.kernel.parameter_types] if launch.kernel else []
    offset = 0
    for size in filter(None, sizes[:position]):
        offset += -offset % size + size
    return 0 not in sizes and sizes[position] < 8 and (offset % 8 > 0 or min(sizes[position + 1 :][:1], default=8) < 8)


def _wrong_elements(launch: Launch, argument: Operand, given: Type, wanted: Type) -> str:
    if not all(each.is_arithmetic or _is_real(each) for each in (given, wanted)):
        return ""
    if (_is_real(given), given.size) == (_is_real(wanted), wanted.size):
        return ""
    # Bytes are storage for anything, and an unsigned word is how code gets at bits.
    if 1 in (given.size, wanted.size) or (wanted.unsigned and (given.size or 0) <= (wanted.size or 0)):
        return ""
    used = [each for each in launch.accesses if each.targets[0].region is argument.region]
    if argument.region is not None and not any(each.size and each.size.value == wanted.size for each in used):
        return ""
    return f"an array of {_name(given)}"


RULE = Rule(
    group="bugs",
    phase=Phase.TYPE,
    summary="A launch from Python passes an array or a scalar of the wrong type, or the wrong number of them",
    judge_run=_judge,
)
