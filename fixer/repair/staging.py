"""Stages on the device what a kernel reaches in host memory: upload, patch the pointers, fetch, free."""

from __future__ import annotations

from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from fixer.ir.types import Form, Type, pointer_to
from fixer.memory.events import Launch, VirtualCall
from fixer.memory.reach import Link, Reached, Root, type_at
from fixer.memory.values import EVERY, FILL, PAGEABLE, UNDEFINED, Key, Pointer
from fixer.preprocess.scanning import words_of
from fixer.repair import naming
from fixer.repair.accessors import member_text
from fixer.repair.lengths import Length
from fixer.repair.linked import stage_linked
from fixer.repair.member_lengths import MemberLengths
from fixer.repair.patch import NoFix
from fixer.repair.residents import Resident, array_behind
from fixer.repair.transfers import Steps, Transfers, declaration
from fixer.repair.twins import is_copied_back, twin_of
from fixer.repair.windows import Window
from fixer.rewrite import expressions
from fixer.symbolic.numbers import ZERO

LONGEST_REPEATED_SIZE = 40


class Level(Struct, frozen=True):
    """One loop of the added code."""

    index: str
    length: Length

    @property
    def header(self) -> str:
        return f"for ({self.length.index_type} {self.index} = 0; {self.index} < {self.length.count}; ++{self.index})"


class Holder(Struct, frozen=True):
    """An object whose pointers are replaced, as the host has it and as the device gets it."""

    node: Reached
    host: str
    device: str
    # `memory` is device memory, `symbol` a device variable, and `value` a copy on the host that goes in by value.
    kind: str = "memory"
    # Whether the host's pointers must be put back, because the object is read again.
    restores: bool = False
    levels: tuple[Level, ...] = ()

    def inside(self, level: Level) -> Holder:
        host, device = (expressions.element(each, level.index) for each in (self.host, self.device))
        return replace(self, host=host, device=device, levels=(*self.levels, level))


class Stager:
    def __init__(self, window: Window, transfers: Transfers, lengths: MemberLengths, may_read_back: bool) -> None:
        self.patch = transfers.patch
        self.speller = lengths.speller
        self.window = window
        self.spot = window.first
        self.transfers = transfers
        self.lengths = lengths
        self.may_read_back = may_read_back
        self.steps = Steps()
        self._root: Root

    def buffer(self, root: Root, host: str, element: Type, length: Length) -> str:
        """Stage an argument that points to host memory. Gives the device pointer."""
        self._root = root
        name = naming.device_name(self.patch, self.spot, host, kind="table" if root.tree.is_table else "copy")
        self.steps.upload.append(declaration(self.speller, element, f"*{name}") + ";")
        self.steps.add(self._staged(root.tree, host, name, length, ()))
        return name

    def by_value(self, root: Root, host: str) -> str:
        """Stage the members of an object that is passed by value. Gives the copy to pass."""
        self._root = root
        name = naming.device_name(self.patch, self.spot, host, kind="view")
        self.steps.upload.append(f"{declaration(self.speller, root.tree.type, name)} = {host};")
        self.steps.add(self._members(Holder(root.tree, host, name, "value")))
        return name

    def resident(self, root: Root, device: str) -> None:
        """Stage the members of what the program itself has put on the device."""
        self._root = root
        self.steps.add(self._resident(root.tree, device))

    def _resident(self, node: Reached, device: str) -> Steps:
        resident, steps = Resident(self.speller, node, self._root.use), Steps()
        host = resident.original()
        restores = host is None or resident.is_read_after(self.window)
        length = resident.length(self.lengths.measurer(host or device, node.type))
        if host is None:
            if not (self.may_read_back and resident.can_be_read_back):
                raise NoFix("the host object is not in scope at the launch; upload its members where it is copied")
            host, steps.upload = resident.read_back(self.transfers, device, length)
        if resident.is_symbol and not resident.start.path:
            device = expressions.address_of(device)
        holder = Holder(node, host, device, "symbol" if resident.is_symbol else "memory", restores)
        steps.add(self._elements(holder, length))
        return steps

    def _staged(self, node: Reached, host: str, device: str, length: Length, levels: tuple[Level, ...]) -> Steps:
        """Give `device` a copy of what `host` points to."""
        transfers, steps = self.transfers, Steps()
        if "strlen" in length.size:
            self.patch.need_include(self.spot.written.path, "<cstring>", "<string.h>")
        if node.is_linked or any(each.is_linked and each.is_on_host for each in node.children):
            if levels or not (node.is_single or node.is_linked):
                raise NoFix("the kernel follows several linked structures; store their nodes in one array")
            return stage_linked(transfers, self.speller, self._root.tree, host, device, self._level(length, ()).index)
        _require_copyable(node, self._root)
        if len(length.size) > LONGEST_REPEATED_SIZE and not node.may_be_null and not (levels and node.is_written):
            name = naming.plain_name(self.patch, self.spot, naming.stem_of(host), "bytes")
            steps.upload.append(f"const size_t {name} = {length.size};")
            length = replace(length, size=name)
        steps.upload.append(transfers.allocate(device, length.size))
        rows = node.children[0] if node.type.form is Form.POINTER and node.children and not node.is_single else None
        if rows is not None and rows.is_on_host and not levels:
            # A table is built on the host, and goes up in one piece.
            level = self._level(length, levels)
            entry = expressions.element(host, level.index)
            inner, slot = self._child(Holder(node, entry, "", levels=(level,)), rows, entry, steps)
            steps.add(inner, level.header)
            steps.upload.append(transfers.upload(device, slot.rpartition("[")[0] + ".data()", length.size))
        else:
            if self._holds_data(node):
                steps.upload.append(transfers.upload(device, host, length.size))
            holder = Holder(node, host, device, restores=node.is_written, levels=levels)
            steps.add(self._elements(holder, None if node.is_single else length))
        if node.is_written:
            steps.fetch.append(transfers.download(host, device, length.size))
        transfers.release(steps, device)
        return steps

    def _holds_data(self, node: Reached) -> bool:
        """False for memory that nothing has written, and that the kernel only fills."""
        is_blank = all(self.speller.state.cells_of(region) in ({}, {(FILL,): UNDEFINED}) for region in node.regions)
        is_read = not node.accesses or any(each.reads for each in node.accesses)
        return not is_blank or is_read or bool(self._root.use.site.loops)

    def _level(self, length: Length, levels: tuple[Level, ...]) -> Level:
        taken = {each.index for each in levels}.union(words_of(length.count))
        taken.update(each.name for each in self.speller.variables())
        names = (name + (str(number) if number > 1 else "") for number in count(1) for name in "ijk")
        free = (name for name in names if name not in taken and self.patch.is_free(self.spot.body, name))
        return Level(next(free), length)

    def _elements(self, holder: Holder, length: Length | None) -> Steps:
        """`holder` gives pointers here: to one object, or to `length` of them."""
        if not any(child.path_to_host() for child in holder.node.children):
            return Steps()
        if length is None:
            host, device = map(expressions.dereferenced, (holder.host, holder.device))
            return self._members(replace(holder, host=host, device=device))
        level, steps = self._level(length, holder.levels), Steps()
        steps.add(self._members(holder.inside(level), steps), level.header)
        return steps

    def _members(self, holder: Holder, outer: Steps | None = None) -> Steps:
        """Declarations that must outlive the loop round these steps go into `outer`."""
        steps = Steps()
        for child in holder.node.children:
            if child.path_to_host():
                self._member(holder, child, holder.node.type, child.key, steps, steps if outer is None else outer)
        return steps

    def _member(self, holder: Holder, child: Reached, type_: Type, key: Key, steps: Steps, outer: Steps) -> None:
        """Go down the key, a member or an index at a time, to the pointer."""
        if not key:
            if child.is_on_host:
                inner, slot = self._child(holder, child, holder.host, outer)
                inner.upload += [self._point(holder, child, slot)] if slot != holder.device else []
                if holder.restores:
                    inner.fetch.append(self._point(holder, child, holder.host))
                needs_test = child.may_be_null and not any(each.is_linked for each in child.walk())
                steps.add(inner, f"if ({holder.host})" if needs_test else "")
            elif len(holder.levels) == 1 and (array := array_behind(self.speller, child)):
                host = expressions.element(array, holder.levels[0].index)
                each = Holder(child, host, expressions.dereferenced(holder.host), restores=True, levels=holder.levels)
                steps.add(self._members(each, outer))
            elif holder.levels or any(region.space in PAGEABLE for region in child.regions):
                raise NoFix("some of these pointers are already on the device and some are not")
            else:
                steps.add(self._resident(child, holder.host))
            return
        step, inner_type = key[0], type_at(type_, key[:1])
        if step == EVERY:
            if type_.length is None:
                raise NoFix("the length of a member array is not known")
            level = self._level(Length("", self.speller.number(type_.length)), holder.levels)
            body = Steps()
            self._member(holder.inside(level), child, inner_type, key[1:], body, outer)
            steps.add(body, level.header)
            return
        if isinstance(step, int):
            host, device = (expressions.element(each, str(step)) for each in (holder.host, holder.device))
        else:
            assert type_.record is not None
            field = type_.record.fields[step]
            if field.type.const and holder.kind == "value":
                raise NoFix(f"`{step}` is a const member, so a copy cannot be given another pointer")
            if holder.kind == "symbol" and not self.speller.may_access(field):
                raise NoFix(f"`{step}` is private to `{field.owner.name}`")
            host = member_text(self.patch, self.speller, holder.host, field, assignable=True)
            device = member_text(self.patch, self.speller, holder.device, field, assignable=True)
        self._member(replace(holder, host=host, device=device), child, inner_type, key[1:], steps, outer)

    def _point(self, holder: Holder, child: Reached, pointer: str) -> str:
        """Store a pointer in the object that the device gets."""
        if holder.kind == "value":
            return f"{holder.device} = {pointer};"
        size = f"sizeof({pointer})" if pointer.isidentifier() else self.speller.size_of(pointer_to(child.type))
        if holder.kind == "memory":
            is_const = type_at(holder.node.type, child.key).const or self._is_const_view(holder)
            target = "(void*)" * is_const + expressions.address_of(holder.device)
            return self.transfers.upload(target, expressions.address_of(pointer), size)
        symbol = words_of(holder.device)[0]
        path = holder.device.removeprefix(symbol)
        offsets = []
        if path.startswith("["):
            index, _, path = path[1:].partition("]")
            offsets.append(expressions.product(index, self.speller.size_of(holder.node.type)))
        if path:
            offsets.append(f"offsetof({self.speller.type(holder.node.type)}, {path.lstrip('.')})")
        arguments = symbol, expressions.address_of(pointer), size, " + ".join(offsets) or "0"
        return self.transfers.copy(
            "cudaMemcpyToSymbol", *arguments, *["cudaMemcpyHostToDevice"] * bool(self.transfers.stream)
        )

    def _is_const_view(self, holder: Holder) -> bool:
        name = words_of(holder.device)[0]
        return any(each.text == name and each.type.pointee.const for each in self.speller.in_scope)

    def _child(self, holder: Holder, child: Reached, host: str, outer: Steps) -> tuple[Steps, str]:
        """The steps that stage what one pointer points to, and the expression that then holds the device pointer."""
        levels, [region, *others] = holder.levels, child.regions
        if not levels and not others and not child.children:
            use = self._root.use
            twin = twin_of(child.links[0].target, use, any(each.reads for each in child.accesses), child.is_written)
            named = twin and next(self.speller.pointers_to(twin.pointer), None)
            if twin and named and named.place and (not child.is_written or is_copied_back(region, use)):
                return Steps(), named.text
        element = child.type.with_const(False)
        is_shared = bool(levels) and not others and not region.many
        declared = type_at(holder.node.type, child.key).pointee
        is_writable = not declared.const and declared.key == element.key and not holder.device.endswith(")")
        if holder.kind == "value" and is_writable and not child.children:
            slot = holder.device
        else:
            slot = self._declare(self._name_for(holder, child, host), element, levels, outer)
        if is_shared:
            return self._shared_block(child, host, slot, levels, outer), slot
        owner_type = type_at(holder.node.type, child.key[:-1])
        length = self.lengths.of(child, owner_type, host, levels[-1].index if levels else "")
        if child.type.record not in (None, declared.record):
            host = f"static_cast<{self.speller.type(child.type.with_const(declared.const))}*>({host})"
        return self._staged(child, host, slot, length, levels), slot

    def _name_for(self, holder: Holder, child: Reached, host: str) -> str:
        if not any(isinstance(step, str) and step != EVERY for step in child.key):
            return naming.device_name(self.patch, self.spot, "rows", owner=host)
        member = [step for step in child.key if isinstance(step, str) and step != EVERY][-1]
        owner = words_of(host)[0] if holder.kind == "value" else ""
        return naming.device_name(self.patch, self.spot, member, owner=owner)

    def _declare(self, name: str, element: Type, levels: tuple[Level, ...], outer: Steps) -> str:
        if not levels:
            outer.upload.append(declaration(self.speller, element, f"*{name}") + ";")
            return name
        # Each level of nesting adds one, so the outermost is declared ahead of all the loops.
        self.patch.need_include(self.spot.written.path, "<vector>")
        type_ = "std::vector<" * len(levels) + self.speller.type(pointer_to(element)) + ">" * len(levels)
        (outer if len(levels) == 1 else self.steps).upload.append(f"{type_} {name}({levels[0].length.count});")
        slot = expressions.element(name, levels[0].index)
        if len(levels) > 2:
            raise NoFix("the pointers nest in more than two levels of arrays")
        for level in levels[1:]:
            outer.upload.append(f"{slot}.resize({level.length.count});")
            slot = expressions.element(slot, level.index)
        return slot

    def _shared_block(self, child: Reached, host: str, slot: str, levels: tuple[Level, ...], outer: Steps) -> Steps:
        """Pointers into one allocation keep their offsets in its one copy."""
        [region] = child.regions
        start = Pointer(region, (ZERO,))
        named = next((each.text for each in self.speller.pointers_to(start)), None)
        if named is None and len(levels) == 1 and _starts_at_zero(child.links):
            named = host.replace(f"[{levels[0].index}]", "[0]")
        if named is None or len(levels) > 1 or child.children:
            raise NoFix(f"`{host}` points into a block that has no name here")
        block = naming.device_name(self.patch, self.spot, "block", owner=host)
        length = self.lengths.measurer(named, child.type).measure(start)
        outer.upload.append(declaration(self.speller, child.type, f"*{block}") + ";")
        outer.add(self._staged(child, named, block, length, ()))
        return Steps([f"{slot} = {block} + ({host} - {named});"])


def _require_copyable(node: Reached, root: Root) -> None:
    """A sliced polymorphic object is let through, as `host-vtable` mends its copy in the next round."""
    base = node.type.record
    records = {region.type.element.record for region in node.regions} - {base, None}
    is_called = isinstance(root.use, Launch) and any(isinstance(each, VirtualCall) for each in root.use.events)
    if base and any(each and each.derives_from(base) for each in records) and not is_called:
        raise NoFix("the objects are of derived classes; upload each with its own size")
    replaced = [child.key for child in node.children if child.path_to_host()]
    stores = (each for each in node.accesses if each.writes and each.expression.type.form is Form.POINTER)
    written = (target.key for each in stores for target in each.targets)
    if any(cell[len(cell) - len(key) :] == key for cell in written for key in replaced):
        raise NoFix("the kernel changes the pointers that would be replaced")


def _starts_at_zero(links: list[Link]) -> bool:
    """Whether an offset is 0 where its counters are."""
    offsets = (link.target.offset for link in links if link.target.offset is not None)
    return any(all(any(atom.value is None for atom in term) for term in each.terms) for each in offsets)
