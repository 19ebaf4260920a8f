"""Repairs that exist only in Python: giving an argument another type, and putting it on the device."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

import libcst as cst

from fixer.memory import events
from fixer.memory.values import PAGEABLE
from fixer.preprocess.scanning import words_of
from fixer.python.reader import Reader
from fixer.python.returning import edit, insertion, ordered
from fixer.python.spelling import module_name
from fixer.python.values import Argument, Array, Launch, Library, Making, Number, Scalar, Value
from fixer.repair.patch import NoFix
from fixer.results import Edit, Fix
from fixer.source.file import Range, SourceFile

_PRIMARIES = (cst.Call, cst.Name, cst.Attribute, cst.Subscript)
_TYPE_MODULES = {Library.CUPY: ("cupy", "numpy"), Library.TORCH: ("torch",)}


def _dtype_text(words: Mapping[str, str], library: Library, dtype: str) -> str:
    module = module_name(words, *_TYPE_MODULES.get(library, ("numpy",)))
    if module is None and library is Library.TORCH:
        raise NoFix(f"make the tensor with `dtype=torch.{dtype}`")
    return f"{module}.{dtype}" if module else f'"{dtype}"'


def retype(reader: Reader, launch: Launch, argument: Argument, wanted: Mapping[Range, str | None]) -> tuple[Fix, str]:
    """`wanted` has the dtype that each faulty argument of the script needs. Also gives a doubt, if there is one."""
    dtype, value = wanted[argument.place], argument.value
    if dtype is None:
        raise NoFix("the kernels that it is given to need different types, or one that NumPy does not have")
    if len({(each.source, each.kernel) for each, _ in reader.passed_at(argument)}) > 1:
        raise NoFix("these arguments serve several kernels; give each its arguments in the types that it needs")
    if not isinstance(value, Array):
        is_whole = isinstance(value, Number) or (isinstance(value, Scalar) and value.number is not None)
        doubt = "its fraction is now cut off" if "int" in dtype and not is_whole else ""
        typed = ordered(list(_typed_scalar(reader, launch, argument, dtype)))
        return Fix(f"Pass it as {dtype}", not doubt, typed), doubt
    needs = _needs(reader, wanted)
    edits: list[Edit] = []
    doubt = ""
    for making in value.makings:
        if making is None or needs[making.node] != {dtype}:
            raise NoFix("another launch needs the array as it is; give each kernel an array of its own type")
        # An array that copies another's type follows when that one changes.
        while making.parent and making.parent.making and needs.get(making.parent.making.node) == {dtype}:
            making = making.parent.making
        if not (making.parent and all(each and needs.get(each.node) == {dtype} for each in making.parent.makings)):
            edits += _retyped(reader, making, dtype)
        doubt = doubt or _doubt(reader, launch, making, value.dtype or "", dtype)
    if not edits:
        raise NoFix("it takes its type from another array; convert that one")
    return Fix(f"Make the array {dtype}", not doubt, ordered(edits)), doubt


def _doubt(reader: Reader, launch: Launch, making: Making, old: str, new: str) -> str:
    if making.doubt:
        return making.doubt
    if "int" in new and "int" not in old and not making.is_whole:
        return "the array's fractions are now cut off"
    if "int" not in new and making.is_index:
        return "the script also uses the array as an index, which must be of integers"
    others = (each for other in reader.launches if other.kernel != launch.kernel for each in other.arguments)
    if making.is_lost and any(type(each.value) is Value for each in others):
        return "the array may also reach another kernel; check the type that it needs"
    launched = {
        each
        for other in reader.launches
        for argument in other.arguments
        if isinstance(argument.value, Array)
        for each in _lineage(argument.value)
        if each.node is making.node
    }
    for function, calls in reader.callers.items():
        if len(calls) > len(launched) and making.node in reader.script.inside(function):
            return f"`{function.name.value}` has other callers, which now get another type"
    return ""


def _lineage(array: Array) -> Iterator[Making]:
    for making in filter(None, array.makings):
        yield making
        if making.parent is not None:
            yield from _lineage(making.parent)


def _needs(reader: Reader, wanted: Mapping[Range, str | None]) -> dict[cst.CSTNode, set[str | None]]:
    """For each expression that makes arrays: the types that their launches need."""
    needs: dict[cst.CSTNode, set[str | None]] = {}
    for launch in reader.launches:
        for each in launch.arguments:
            # Numba compiles its kernel for whatever it is given.
            if isinstance(each.value, Array) and launch.source.library is not Library.NUMBA:
                for making in filter(None, each.value.makings):
                    needs.setdefault(making.node, set()).add(wanted.get(each.place, each.value.dtype))
    return needs


def _retyped(reader: Reader, making: Making, dtype: str) -> Iterator[Edit]:
    node, script, name = making.node, reader.script, _dtype_text(making.vocabulary(), making.library, dtype)
    place = reader.place(node)
    if making.dtype is not None:
        old = script.text(making.dtype)
        own = re.fullmatch(r"(\w+\.|['\"])(?!dtype)\w+(['\"]?)", old)
        yield edit(reader.place(making.dtype), f"{own[1]}{dtype}{own[2]}" if own else name)
    elif making.takes_dtype and isinstance(node, cst.Call) and node.args:
        yield insertion(place.path, reader.place(node.args[-1].value).end, f", dtype={name}")
    else:
        is_loose = not isinstance(node, _PRIMARIES) and not node.lpar
        if is_loose:
            yield insertion(place.path, place.start, "(")
        method = "to" if making.library is Library.TORCH else "astype"
        yield insertion(place.path, place.end, f"{')' * is_loose}.{method}({name})")


def _typed_scalar(reader: Reader, launch: Launch, argument: Argument, dtype: str) -> Iterator[Edit]:
    value, place = argument.value, argument.place
    numpy = module_name(launch.vocabulary(), "numpy", "cupy")
    if numpy is None or not launch.is_spelled_out:
        raise NoFix(f"pass it as `numpy.{dtype}(...)`")
    if isinstance(value, Scalar) and place.start < value.type_at.start < place.end:
        yield edit(value.type_at, dtype)
    else:
        yield insertion(place.path, place.start, f"{numpy}.{dtype}(")
        yield insertion(place.path, place.end, ")")


def upload(reader: Reader, launch: Launch, event: events.Launch) -> Fix:
    """Gives the kernel a device copy of each NumPy array, and copies back what it writes."""
    file, words, edits = reader.script.file, launch.vocabulary(), []
    written = {target.region for each in event.accesses if each.writes for target in each.targets}
    is_pycuda = launch.source.library is Library.PYCUDA
    module = module_name(words, "pycuda.driver" if is_pycuda else "cupy")
    if module is None or not launch.is_spelled_out or launch.source.library is Library.CORE:
        raise NoFix("copy the array to the device, pass that copy, and copy the result back")
    staged: dict[str, str] = {}
    for argument, operand in zip(launch.arguments, event.arguments, strict=True):
        if operand.region is None or operand.region.space not in PAGEABLE:
            continue
        if not all(isinstance(value, Array) and value.is_on_host for _, value in reader.passed_at(argument)):
            raise NoFix("other calls reach this launch with device arrays; convert this caller's array before it calls")
        text, is_written = reader.script.text(argument.place), operand.region in written
        if own := _idle_copy(reader, launch, argument.value, is_written):
            text = own
        elif is_pycuda:
            text = f"{module}.{'InOut' if is_written else 'In'}({text})"
        elif is_written:
            text = staged.setdefault(text, _fresh_name(text, file.text, staged.values()))
        else:
            text = f"{module}.asarray({text})"
        edits.append(edit(argument.place, text))
    if staged:
        before = [f"{copy} = {module}.asarray({array})" for array, copy in staged.items()]
        edits += _around(
            file, launch.statement, before, [f"{array}[...] = {copy}.get()" for array, copy in staged.items()]
        )
    return Fix("Give the kernel a copy on the device", True, ordered(edits))


def _idle_copy(reader: Reader, launch: Launch, array: Value, is_written: bool) -> str | None:
    """The name of a device copy that the script makes and gives to no kernel, and so meant to pass here."""
    assert isinstance(array, Array)
    used = {each.value.name for other in reader.launches for each in other.arguments if isinstance(each.value, Array)}
    words = launch.vocabulary()
    idle = {each.name: each for each in array.copies if each.name not in used and f"array {each.name}" in words}
    if not idle:
        return None
    copy, *others = idle.values()
    name = words[f"array {copy.name}"]
    if others or (is_written and not copy.is_fetched):
        raise NoFix(f"pass its copy on the device, such as `{name}`, and copy back what the kernel writes")
    return name


def _around(file: SourceFile, at: Range | None, before: list[str], after: list[str]) -> list[Edit]:
    margin = "" if at is None else file.indent_at(at.start)
    if (
        at is None
        or file.text[file.line_start(at.start) : at.start] != margin
        or ";" in file.text[at.end : file.line_end(at.end)].partition("#")[0]
    ):
        raise NoFix("give the launch a line of its own, so that the array can be copied there and back")
    return [
        insertion(file.path, at.start, "".join(each + file.newline + margin for each in before)),
        insertion(file.path, file.line_end(at.end), "".join(file.newline + margin + each for each in after)),
    ]


def _fresh_name(expression: str, script: str, added: Iterable[str]) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.]*", expression, re.ASCII):
        raise NoFix("keep the array in a variable, so that the kernel's result can be copied back to it")
    name, taken = expression.rpartition(".")[2] + "_gpu", {*words_of(script), *added}
    while name in taken:
        name += "_copy"
    return name
