"""Stages a list or a tree, whose nodes only the running program can count."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.lifetimes import named_field
from fixer.memory.reach import Reached
from fixer.repair import naming
from fixer.repair.patch import NoFix
from fixer.repair.spelling import Speller
from fixer.repair.transfers import Steps, Transfers
from fixer.rewrite.templates import render


def stage_linked(transfers: Transfers, speller: Speller, tree: Reached, first: str, device: str, index: str) -> Steps:
    """`tree` is all that the kernel reaches, and has a node of the linked type in it."""
    record = next(node.type.record for node in tree.walk() if node.is_linked)
    assert record is not None
    of_type = [node for node in tree.walk() if node.type.record is record]
    touched = [each for node in of_type for each in node.accesses if isinstance(each.expression, nodes.Member)]
    pointers = [each for each in touched if each.expression.type.form is Form.POINTER]
    followed = {named_field(each.expression) for each in pointers}
    links = [name for name, field in record.fields.items() if field in followed]
    is_plain = all(
        record.fields[name].type.pointee.record is record and speller.may_access(record.fields[name]) for name in links
    )
    if not is_plain or any(each.writes for each in pointers) or record.destructor or record.is_polymorphic:
        raise NoFix("the kernel follows a linked structure; store its nodes in one array, linked by index")
    patch, spot, stem = transfers.patch, transfers.spot, naming.words_in(record.name)[-1]
    patch.need_include(spot.written.path, "<map>")
    patch.need_include(spot.written.path, "<vector>")
    originals, positions, staged = (
        naming.plain_name(patch, spot, *words)
        for words in (("host", stem + "s"), (stem, "positions"), ("staged", stem + "s"))
    )
    size = f"{originals}.size() * {speller.size_of(record.type)}"
    values = {"originals": originals, "staged": staged, "links": links, "i": index}
    upload = render(
        __file__,
        "linked",
        type=speller.type(record.type),
        first=first,
        device=device,
        positions=positions,
        allocate=transfers.allocate(device, size),
        upload=transfers.upload(device, f"{staged}.data()", size),
        **values,
    )
    steps = Steps([upload])
    if any(node.is_written for node in of_type):
        steps.fetch += [
            transfers.download(f"{staged}.data()", device, size),
            *transfers.wait(),
            render(__file__, "unlinked", **values),
        ]
    transfers.release(steps, device)
    return steps
