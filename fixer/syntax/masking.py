"""Blanks what the grammar misreads, with text of the same length. Later stages read it back from the real text."""

from __future__ import annotations

import re
from itertools import accumulate

from fixer.preprocess.scanning import find_word

MAX_NESTING = 200
_QUALIFIER = re.compile(
    r"__(?<!\w__)(?:(?:host|device|global|shared|constant|managed|grid_constant|noinline)__"
    r"|(?:forceinline|inline|restrict)(?:__)?|stdcall|cdecl)\b",
    re.ASCII,
)
_WORDS = ("CUDART_CB", "CUDA_CB", "CUDARTAPI", "register")
_MEMBER_PATH = re.compile(r"offsetof\s*\([^,();]*,\s*(\w+\s*[.\[][^,();]*)\)")
_ATTRIBUTES = ("__launch_bounds__", "__align__", "__attribute__", "__declspec", "__cluster_dims__", "__maxnreg__")
_ARGUMENTS = re.compile(r"\s*\((?:[^()]++|\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))*+\)")
_NEW_POINTERS = re.compile(r"new\b[\w\s:<>,()]*?(\*[\s*]*)\[")
_NEW_CONST = re.compile(r"new\s+(const)\b")
_DELETE_IN_PARENTHESES = re.compile(r"(?<!operator )delete\s*(\[\s*\])\s*\(")
_POINTER_PACK = r"(\*[\s*]*)&?\s*\.\.\.\s*\w"
_SPACED_LAUNCH = re.compile(r"(<\s*<\s*<)([^;]*?)(>\s*>\s*>)(?=\s*\()")
_NUMBER_TABLE = re.compile(r"[\d,][-+.,\s\dxXa-fA-FuUlL]{2000,}+")
_CLASS_INSTANTIATION = r"(?:\bextern\s+)?\btemplate\s+(?:class|struct)\s[^;{}]*>\s*;"
_EXPORTED_CLASS = r"\b(?:class|struct)\s+(\w*(?:API|EXPORT|DLL|PUBLIC)\w*)\s+(?!final\b)\w+\s*(?:final\s*)?[:{]"
_STARTS_CONSTRUCT = (
    r"(?:void|int|bool|float|double|char|unsigned|long|auto|static|inline|virtual|explicit|template|namespace|class"
    r"|struct|typedef|using|extern|for|while|if)\b|(?!const\b|volatile\b)[\w:]+[\s*&]+[\w:]+\s*\(|\}|\Z"
)
_BRACKETS = bytes(code for code in range(256) if chr(code) not in "()[]{}")
_DEPTH_STEPS = bytes.maketrans(b"([{)]}", b"\x01\x01\x01\xff\xff\xff")


def mask(text: str) -> bytearray:
    masked = bytearray(text.encode("ascii", "replace"))

    def blank(start: int, end: int) -> None:
        masked[start:end] = b" " * (end - start)

    for qualifier in _QUALIFIER.finditer(text):
        blank(*qualifier.span())
    for word in _WORDS:
        for offset in find_word(text, word):
            blank(offset, offset + len(word))
    for word in _ATTRIBUTES:
        for offset in find_word(text, word):
            if arguments := _ARGUMENTS.match(text, offset + len(word)):
                blank(offset, arguments.end())
    for offset in find_word(text, "new"):
        for pattern in (_NEW_POINTERS, _NEW_CONST):
            if misread := pattern.match(text, offset, offset + 200):
                blank(*misread.span(1))
    for offset in find_word(text, "offsetof"):
        if member := _MEMBER_PATH.match(text, offset):
            masked[member.start(1) : member.end(1)] = b"_" * len(member[1])
    if "..." in text:
        for pack in re.finditer(_POINTER_PACK, text):
            blank(*pack.span(1))
    for offset in find_word(text, "delete"):
        if brackets := _DELETE_IN_PARENTHESES.match(text, offset):
            blank(*brackets.span(1))
    if "template class" in text or "template struct" in text:
        for instantiation in re.finditer(_CLASS_INSTANTIATION, text):
            blank(instantiation.start(), instantiation.end() - 1)
    if any(word in text for word in ("API ", "EXPORT ", "DLL ", "PUBLIC ")):
        for exported in re.finditer(_EXPORTED_CLASS, text):
            blank(*exported.span(1))
    if "<< <" in text or "< < <" in text:
        for launch in _SPACED_LAUNCH.finditer(text):
            masked[launch.start(1) : launch.end(1)] = b"<<<".ljust(len(launch[1]))
            masked[launch.start(3) : launch.end(3)] = b">>>".rjust(len(launch[3]))
    if len(text) > 100_000:
        for table in _NUMBER_TABLE.finditer(text):
            # A name in place of the numbers keeps the table's length and contents unknown.
            first, last = text.find(",", *table.span()), text.rfind(",", *table.span())
            if last - first > 100:
                masked[first + 1 : last] = b"elided...".ljust(last - first - 1)
    return masked


def mask_guesses(masked: bytes) -> bytes:
    """For text that did not parse: also blanks what looks like a macro from outside the project, or an extension."""
    text, result = masked.decode(), bytearray(masked)

    def put(start: int, end: int, replacement: bytes = b"") -> None:
        result[start:end] = replacement.ljust(end - start)

    follows = re.compile(rf"\s*(?:{_STARTS_CONSTRUCT})")
    for macro in re.finditer(r'(?:\A|[;{}>:"]|\b(?:static|inline|extern))\s*+([A-Z_][A-Z\d_]{3,}+)\b', text):
        arguments = _closing(text, macro.end())
        if arguments is None:
            if "_" in macro[1] and follows.match(text, macro.end()) and macro[0][0] != ">":
                put(*macro.span(1))
        elif "LAUNCH_BOUNDS" in macro[1] or "ALIGN" in macro[1]:
            put(macro.start(1), arguments)
        elif text[arguments : arguments + 1].isspace() and not re.match(
            r"\s*[;,).{]", text[arguments : arguments + 80]
        ):
            # One that may head a loop keeps its error, which leaves the whole statement unknown.
            ends_statement = "}" in text[macro.end() : arguments] or re.compile(r"\s*(?:\}|\Z)").match(text, arguments)
            if ends_statement or text[macro.start(1) - 1 : macro.start(1)] in "\n":
                put(arguments, arguments + 1, b";")
    for pattern, replacement in (
        (r'"\s*((?:PRI|SCN)\w+)', b""),
        (r"case(?<!\wcase)\s+\w+(\s+\.\.\.\s+\w+):", b"+_"),
        (r"typeid(?<!\wtypeid)\s*\(([\w\s:*&]+)\)", b"0"),
        (r"va_arg(?<!\wva_arg)\s*\(\s*\w+(\s*,[\w\s:*&]+)\)", b""),
    ):
        for match in re.finditer(pattern, text):
            put(*match.span(1), replacement)
    return bytes(result)


def _closing(text: str, offset: int) -> int | None:
    """The end of the parentheses that open at the offset."""
    depth = 0
    for mark in re.compile(r"[()]").finditer(text, offset) if re.compile(r"\s*\(").match(text, offset) else ():
        depth += 1 if mark[0] == "(" else -1
        if not depth:
            return mark.end()
    return None


def nesting(masked: bytes) -> int:
    steps = memoryview(masked.translate(_DEPTH_STEPS, _BRACKETS)).cast("b")
    return max(accumulate(steps), default=0)
