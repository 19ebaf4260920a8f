"""The types that the language, the standard library and the CUDA toolkit provide, on a 64-bit platform."""

from __future__ import annotations

import re
from functools import cache

from fixer.ir.types import UNKNOWN, VOID, Form, Type, argument_key, pointer_to
from fixer.symbolic.numbers import Num


def _integer(key: str, size: int) -> Type:
    return Type(Form.INTEGER, key, size, unsigned=key.startswith("unsigned"))


_SIZES = {"char": 1, "short": 2, "int": 4, "long": 8, "long long": 8}
_TYPES: dict[str, Type] = {
    **{name: _integer(name, size) for name, size in _SIZES.items()},
    **{f"unsigned {name}": _integer(f"unsigned {name}", size) for name, size in _SIZES.items()},
    "bool": _integer("bool", 1),
    "float": Type(Form.FLOAT, "float", 4),
    "double": Type(Form.FLOAT, "double", 8),
    "long double": Type(Form.FLOAT, "long double", 16),
    "void": VOID,
}
BOOL, CHAR, INT, UNSIGNED = (_TYPES[name] for name in ("bool", "char", "int", "unsigned int"))
LONG, FLOAT, DOUBLE = (_TYPES[name] for name in ("long", "float", "double"))
SIZE = _TYPES["unsigned long"].named("size_t")
_ALIASES = {
    **{f"int{8 * size}_t": name for name, size in _SIZES.items() if name != "long long"},
    **{f"uint{8 * size}_t": f"unsigned {name}" for name, size in _SIZES.items() if name != "long long"},
    **dict.fromkeys(("size_t", "uintptr_t", "ulong"), "unsigned long"),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "off_t", "clock_t", "time_t"), "long"),
    **dict.fromkeys(("cudaError_t", "cudaError", "CUresult", "cudaMemcpyKind", "CUdevice", "cublasStatus_t"), "int"),
    "uint": "unsigned int",
    "ushort": "unsigned short",
    "CUdeviceptr": "unsigned long long",
}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_(?:16|32)a)?")
_OPAQUE_SIZES = {
    **dict.fromkeys(("half", "__half", "nv_bfloat16", "__nv_bfloat16"), 2),
    **dict.fromkeys(("half2", "__half2", "nv_bfloat162", "__nv_bfloat162"), 4),
    **dict.fromkeys(("curandState", "curandState_t", "curandStateXORWOW", "curandStateXORWOW_t"), 48),
    **dict.fromkeys(("cudaStream_t", "cudaEvent_t", "CUstream", "CUevent", "cudaTextureObject_t"), 8),
}
_VECTOR_ALIASES = {
    **dict.fromkeys(("cuComplex", "cuFloatComplex", "cufftComplex"), "float2"),
    **dict.fromkeys(("cuDoubleComplex", "cufftDoubleComplex"), "double2"),
}
HOST_VECTORS = ("vector", "host_vector", "valarray")
VECTORS = (*HOST_VECTORS, "device_vector", "universal_vector")
SMART_POINTERS = ("unique_ptr", "shared_ptr")
MAPS = ("map", "unordered_map")
# Its parts are its template arguments. `std::tuple` is given this family too, as CUDA's vectors have that name.
PAIR = "pair"
OPTIONAL = "optional"
# The parts of an optional.
HAS_VALUE, VALUE = "#has", "#value"
_CONTAINER_SIZES = {"vector": 24, "unique_ptr": 8, "shared_ptr": 16, "device_ptr": 8}
TAKES_REFERENCES = ("tie", "ref", "addressof", "forward_as_tuple", "advance", "from_chars")
STREAMS = ("cudaStream_t", "CUstream")


@cache
def builtin_type(text: str) -> Type | None:
    """The type that keywords such as `long unsigned int`, or a well-known name, stand for."""
    words = text.split()
    if len(words) > 1 or text in ("unsigned", "signed"):
        core = " ".join(word for word in words if word not in ("unsigned", "signed", "int", "const")) or "int"
        return _TYPES.get(f"unsigned {core}" if "unsigned" in words else core)
    if text in _ALIASES:
        return _TYPES[_ALIASES[text]].named(text)
    if text in _OPAQUE_SIZES:
        return Type(Form.LIBRARY, text, _OPAQUE_SIZES[text], family=text)
    if text == "dim3":
        return Type(Form.LIBRARY, text, 12, UNSIGNED, family=text)
    if vector := _VECTOR.fullmatch(_VECTOR_ALIASES.get(text, text)):
        part = _TYPES[("unsigned " if vector[1] else "") + vector[2].replace("longlong", "long long")]
        return Type(Form.LIBRARY, vector[0], (part.size or 0) * int(vector[3]), part, family="tuple", alias=text)
    return _TYPES.get(text)


DIM3 = builtin_type("dim3") or UNKNOWN
STRING_LITERAL = pointer_to(CHAR.with_const())


def library_type(qualified: str, arguments: tuple[Type | Num, ...] = ()) -> Type:
    family = qualified.rpartition("::")[2]
    key = f"{qualified}<{', '.join(map(argument_key, arguments))}>" if arguments else qualified
    first = arguments[0] if arguments and isinstance(arguments[0], Type) else None
    standard = qualified.partition("::")[0] in (family, "std", "thrust", "cuda")
    if family == "string" and standard:
        return Type(Form.LIBRARY, key, 32, CHAR, family=family)
    if first is None or not standard:
        return Type(Form.LIBRARY, key, arguments=arguments, family="" if arguments or not standard else family)
    if family == "function":
        return Type(Form.LIBRARY, key, arguments=arguments, family=family)
    if family in (PAIR, "tuple"):
        return Type(Form.LIBRARY, key, None, first, arguments=arguments, family=PAIR)
    if family in MAPS:
        # Another order or hash may take different keys for equal.
        entry = library_type("std::pair", arguments[:2])
        return Type(Form.LIBRARY, key, None, entry, arguments=arguments, family=family if len(arguments) == 2 else "")
    if family == "array":
        length = arguments[1] if len(arguments) > 1 and isinstance(arguments[1], Num) else None
        return Type(Form.LIBRARY, key, None, first, length, arguments, family=family)
    if family == "complex" and first.size:
        return Type(Form.LIBRARY, key, 2 * first.size, arguments=arguments, family=family)
    target = first.pointee if family in SMART_POINTERS and first.form is Form.ARRAY else first
    return Type(Form.LIBRARY, key, _CONTAINER_SIZES.get(family), target, arguments=arguments, family=family)


def is_grid_group(type: Type) -> bool:
    return type.form is Form.LIBRARY and type.key.rpartition("::")[2] == "grid_group"


def parts_of(type: Type) -> dict[str, Type]:
    """The members of a `dim3`, of a CUDA vector such as `int3`, of a pair or a tuple, or of an optional."""
    if type.family == PAIR:
        parts = [each for each in type.arguments if isinstance(each, Type) and each.form is not Form.REFERENCE]
        names = ("first", "second", *(f"#{position}" for position in range(2, len(parts))))
        is_known = len(parts) == len(type.arguments) and "..." not in type.key
        return dict(zip(names, parts, strict=False)) if is_known else {}
    if type.family == OPTIONAL and type.target is not None:
        return {VALUE: type.target}
    if type.family in ("dim3", "tuple") and type.size and type.target and type.target.size:
        return dict.fromkeys("xyzw"[: type.size // type.target.size], type.target)
    return {}


def common_type(left: Type, right: Type) -> Type:
    """C's usual arithmetic conversions."""
    if not (left.is_arithmetic and right.is_arithmetic):
        return UNKNOWN
    wider = max(left, right, key=lambda type: (type.form is Form.FLOAT, type.size or 0, type.unsigned))
    return INT if wider.form is Form.INTEGER and (wider.size or 0) < 4 else wider.with_const(False)
