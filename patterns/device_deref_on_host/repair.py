"""Lets the host work on a copy: fetched ahead of the statements that use it, and sent back if they change it."""

from __future__ import annotations

from collections.abc import Iterator

from fixer.ir import nodes
from fixer.ir.functions import Body
from fixer.ir.types import Form
from fixer.memory import cells
from fixer.memory.events import Access, Allocate, Copy, Launch, Release, Run
from fixer.memory.usage import usages
from fixer.memory.values import Pointer, Space
from fixer.repair import naming
from fixer.repair.givens import has_effects
from fixer.repair.lengths import Measurer
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.plans import first_that_works
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_of
from fixer.repair.transfers import Transfers, declaration
from fixer.repair.twins import twin_of
from fixer.rewrite import expressions
from fixer.source.file import Range
from fixer.symbolic.numbers import ZERO

from .fetching import include_runtime, require_plain, wait_for_launches
from .mirrors import Group, Touch, is_accessor
from .views import plans_in_callers


def repair(run: Run, group: Group, patch: Patch) -> None:
    pointers = {each.pointer for each in group.touches}
    own = {(each.expression, each.writes, each.size) for each in group.accesses}
    sound = (each for each in run.of(Access) if each.certain and each.state is None and not _is_lost(each))
    alike = [each for each in sound if (each.expression, each.writes, each.size) in own]
    is_shared = any(group.window.covers(statement) for each in alike for _, statement in each.site.chain())
    is_range = all(_loop_over(each) for each in group.touches)
    if any(each.is_captured for each in run.of(Launch)):
        patch.doubt = "the program captures a graph, where a blocking copy is not allowed"
    if is_shared or not (is_range or all(each.type.is_address or is_accessor(each) for each in pointers)):
        first_that_works(patch, [*plans_in_callers(run, group.accesses[0], alike), _refuse], explains=-1)
        return
    mirror = _Mirror(run, group)
    if is_range:
        mirror.whole_range(patch)
        return
    plans = [mirror.call_cuda, mirror.use_twin, mirror.poll, mirror.one_element, mirror.whole_array]
    first_that_works(
        patch, [mirror.poll, mirror.one_element] if any(map(is_accessor, pointers)) else plans, explains=-1
    )


def _is_lost(access: Access) -> bool:
    """A loop's second pass may have lost track of the pointer, which says nothing about its side."""
    return access.site.is_repeat and access.targets[0].region.space is Space.UNKNOWN


def _refuse(patch: Patch) -> None:
    raise NoFix("the same code also runs on host memory; copy the data to the host before it is called")


class _Mirror:
    def __init__(self, run: Run, group: Group) -> None:
        self.run = run
        self.group = group
        self.window = group.window
        self.first = group.accesses[0]
        self.pointer = group.touches[0].pointer
        assert self.first.state is not None
        self.speller = Speller(
            run, self.window.frame, self.window.first.statement, self.first.state, self.window.last.statement
        )
        self.writes = any(each.writes for each in group.accesses)

    def _transfers(self, patch: Patch) -> Transfers:
        include_runtime(patch, self.window.first)
        return Transfers(patch, self.window.first)

    def _is_blank(self) -> bool:
        """Whether nothing has been put there yet, so that there is nothing to fetch."""
        earlier = (each for each in usages(self.group.region) if each.tick < self.first.site.tick)
        frame = self.window.frame
        in_loop = any(
            each.frame.depth < frame.depth or (each.frame is frame and not self.window.covers(each.loop))
            for each in self.first.site.loops
        )
        return (
            not in_loop and not self.group.region.escaped and all(isinstance(each.event, Allocate) for each in earlier)
        )

    def call_cuda(self, patch: Patch) -> None:
        """`memcpy` and `memset` have CUDA counterparts."""
        for access in self.group.accesses:
            call, spot = access.expression, spot_of(access.site)
            is_statement = isinstance(spot.statement, nodes.Evaluate) and spot.statement.expression is call
            if not (isinstance(call, nodes.ExternalCall) and call.name in ("memcpy", "memset") and is_statement):
                raise NoFix("it is not a plain memcpy or memset")
            sides = {each.writes for each in self.run.of(Access) if each.expression is call and each.state is not None}
            kind = "cudaMemcpy" + "To".join("Device" if side in sides else "Host" for side in (False, True))
            arguments = [source(each.at) for each in call.arguments] + [kind] * (call.name == "memcpy")
            name = "cuda" + call.name.capitalize()
            patch.title = f"Use {name}"
            include_runtime(patch, self.window.first)
            patch.replace_statement(spot, Transfers(patch, spot).call(name, *arguments))

    def use_twin(self, patch: Patch) -> None:
        """The program has a host copy, and names the wrong one of the two."""
        reads = not self.first.writes or self.first.reads
        twin = twin_of(Pointer(self.group.region, (ZERO,)), self.first, reads, self.writes, must_be_current=True)
        if (
            twin is None
            or not self._starts_allocation()
            or twin.copy.size.number != self.speller.state.extent_of(self.group.region)
        ):
            raise NoFix("no copy on the host is up to date")
        if self.writes and twin.copy.site.tick < self.first.site.tick:
            raise NoFix("the host's copy would not go back")
        name = self.speller.pointer(twin.pointer)
        patch.title = f"Use the host copy `{name.removesuffix('.data()').lstrip('&')}`"
        self._redirect(patch, name)

    def _starts_allocation(self) -> bool:
        named = self.speller.pointers_to(Pointer(self.group.region, (ZERO,)))
        if any(each.text == self.pointer.at.source for each in named) or self.group.region.many:
            return True
        # A getter's result has no name here, but the function that it is given to holds it.
        callee = next((each for each, _ in self.first.site.chain() if self.pointer in each.arguments), None)
        parameter = callee and callee.body.parameters[callee.arguments.index(self.pointer)]
        place = callee.places.get(parameter) if callee and parameter and not parameter.writes else None
        if not isinstance(place, Pointer) or has_effects(self.pointer):
            return False
        targets = self.speller.state.targets(cells.load(self.speller.state, place))
        return bool(targets) and all(each.at_start for each in targets)

    def _redirect(self, patch: Patch, pointer: str) -> None:
        for touch in self.group.touches:
            element = touch.element
            if element is not None and pointer.startswith("&"):
                self._replace_element(patch, element, pointer[1:])
                continue
            for other in self._repeats_in_call(touch.pointer) if element is None else ():
                patch.replace(other.at, pointer)
            is_indexed = _index_of(element) is not None
            patch.replace(touch.pointer.at, pointer.removesuffix(".data()") if is_indexed else pointer)

    def _repeats_in_call(self, pointer: nodes.Expr) -> list[nodes.Node]:
        """The end of a range is made from the same pointer, and a position that the call gives is measured from it."""
        code = (each for statement in self.window.statements for each in nodes.walk(statement))
        calls = (each for each in code if isinstance(each, (nodes.Call, nodes.ExternalCall, nodes.Construct)))
        holders = [each for each in calls if each.at.holds(pointer.at) and not pointer.at.holds(each.at)]
        own = {each.pointer for each in self.group.touches}
        related = (each for call in holders[-1:] for each in (call, *_measurements(self.window.frame.body, call)))
        inside = dict.fromkeys(each for whole in related for each in nodes.walk(whole) if each not in own)
        return [each for each in inside if type(each) is type(pointer) and each.at.text == pointer.at.text]

    def _replace_element(self, patch: Patch, element: nodes.Expr, name: str) -> None:
        written = exact(element.at)
        code = patch.scan(written.path).code
        is_arrow = isinstance(element, nodes.Index) and element.index is None and not element.at.text.startswith("*")
        if is_arrow and not code[written.end :].lstrip().startswith("->"):
            # The arrow is in a macro's body, so the macro must still get a pointer.
            is_bracketed = (
                element.at.view.text[element.at.end :].partition("->")[0].strip() or element.at.text[-1] == ")"
            )
            patch.replace(written, f"&{name}" if is_bracketed else f"(&{name})")
        elif is_arrow:
            patch.replace(Range(written.path, written.start, code.index("->", written.end) + 2), f"{name}.")
        elif code[written.start - 1] + code[written.end] == "()" and not (
            code[: written.start - 1].rstrip()[-1:].isalnum() or code[written.start - 2] in "_>"
        ):
            patch.replace(Range(written.path, written.start - 1, written.end + 1), name)
        else:
            patch.replace(written, name)

    def _declare(self, patch: Patch, element: nodes.Expr) -> tuple[str, str, str]:
        """A variable for the element: its declaration, its name, and the element's address."""
        require_plain(element.type)
        address, is_call = source(self.pointer.at), is_accessor(element)
        name = naming.host_name(patch, self.window.first, address.partition("[")[0] if is_call else address, "value")
        if is_call:
            address = expressions.address_of(address)
        elif (index := _index_of(element)) and index.constant != ZERO:
            address = expressions.address_of(expressions.element(address, source(index.at)))
        return declaration(self.speller, element.type, name), name, address

    def poll(self, patch: Patch) -> None:
        """A loop's condition reads what its body has the device write."""
        loop = self.first.site.statement
        condition = loop.condition if isinstance(loop, nodes.Loop) else None
        if not isinstance(loop, nodes.Loop) or condition is None or not condition.at.holds(self.first.expression.at):
            raise NoFix("it is not in a loop's condition")
        if not any(
            each.writes and not each.by_host_code and self.window.holds(each.event.site)
            for each in usages(self.group.region)
        ):
            raise NoFix("the value does not change in the loop")
        inside = [each for each in self.group.touches if condition.at.holds(each.access.expression.at)]
        element = _one_element(inside)
        if (
            not isinstance(loop.body, nodes.Block)
            or not loop.body.statements
            or "continue" in loop.body.at.text
            or not self.window.keeps(element)
        ):
            raise NoFix("the loop's condition reads device memory; fetch the value at the end of each pass")
        declared, name, address = self._declare(patch, element)
        transfers = self._transfers(patch)
        fetch = transfers.download(f"&{name}", address, f"sizeof({name})")
        patch.title = "Fetch the value that the loop tests"
        patch.before(self.window.first, "\n".join([f"{declared};", *[fetch] * loop.tests_first]), declares=True)
        patch.after(self.window.first.moved_to(loop.body.statements[-1]), fetch)
        for touch in inside:
            assert touch.element is not None
            self._replace_element(patch, touch.element, name)

    def one_element(self, patch: Patch) -> None:
        self._require_quiet()
        element = _one_element(self.group.touches)
        is_certain = self.window.first.statement is self.window.frame.body.block or not _is_conditional(self.group)
        index = element if is_accessor(element) else _index_of(element)
        if not self.window.keeps(element) or not (is_certain or index is None or index.constant is not None):
            raise NoFix("the index changes")
        declared, name, address = self._declare(patch, element)
        transfers, size = self._transfers(patch), f"sizeof({name})"
        patch.title = "Work on a host copy of the value"
        statement = self.window.first.statement
        store = statement.expression if isinstance(statement, nodes.Evaluate) else None
        sets_whole = isinstance(store, nodes.Assign) and store.target is element and not store.operator
        sets_whole &= not any(
            each.access.reads and not each.access.writes and statement.at.holds(each.pointer.at)
            for each in self.group.touches
        )
        is_output = (
            self.first.writes
            and not self.first.reads
            and isinstance(self.first.expression, nodes.Address)
            and self.first.expression.operand is element
        )
        if sets_whole:
            patch.replace(element.at, transfers.style.inline(declared))
        elif is_output:
            patch.before(self.window.first, f"{declared};", declares=True)
        elif self._is_blank():
            patch.before(
                self.window.first,
                f"{declared} = {{}};" if element.type.record and not transfers.style.is_c else f"{declared};",
                declares=True,
            )
        else:
            patch.before(
                self.window.first,
                "\n".join(
                    [
                        f"{declared};",
                        *wait_for_launches(transfers, self.first),
                        transfers.download(f"&{name}", address, size),
                    ]
                ),
                declares=True,
            )
        for touch in self.group.touches:
            if touch.element is not None and not (sets_whole and touch.element is element):
                self._replace_element(patch, touch.element, name)
        if self.writes:
            patch.after(self.window.last, transfers.upload(address, f"&{name}", size))

    def _require_quiet(self) -> None:
        others = [
            each for each in usages(self.group.region) if not each.by_host_code and self.window.holds(each.event.site)
        ]
        if not self.writes:
            # A `return` also destroys the buffer, which comes after what it reads.
            others = [each for each in others if not isinstance(each.event, Release)]
        if any(each.writes or (self.writes and not isinstance(each.event, Copy)) for each in others):
            raise NoFix("the device changes the memory within the same statement")

    def whole_range(self, patch: Patch) -> None:
        """A range-based loop over a view, which the loop gets a vector in place of."""
        self._require_quiet()
        loop = _loop_over(self.group.touches[0])
        if loop is None or loop.item is None or loop is not self.window.first.statement or has_effects(self.pointer):
            raise NoFix("copy the range to the host ahead of the loop")
        element, text = loop.item.type.plain.with_const(False), source(self.pointer.at)
        if len(self.group.touches) > 1 or element.key != self.group.region.type.element.key or element.key == "bool":
            raise NoFix("copy the range to the host ahead of the loop")
        require_plain(element)
        transfers, name = self._transfers(patch), naming.host_name(patch, self.window.first, text)
        begin, end = (expressions.member(text, each) for each in ("begin()", "end()"))
        declared, address, _ = transfers.host_array(self.speller.type(element), name, f"{end} - {begin}")
        size = expressions.product(f"{name}.size()", f"sizeof({self.speller.type(element)})")
        patch.title = "Loop over a host copy"
        fetch = [declared, *wait_for_launches(transfers, self.first), transfers.download(address, begin, size)]
        patch.before(self.window.first, "\n".join(fetch), declares=True)
        patch.replace(self.pointer.at, name)
        if loop.item.type.form is Form.REFERENCE and not loop.item.type.plain.const:
            patch.after(self.window.last, transfers.upload(begin, address, size))

    def whole_array(self, patch: Patch) -> None:
        self._require_quiet()
        element, text = self.pointer.type.pointee.with_const(False), source(self.pointer.at)
        require_plain(element)
        if not self.window.keeps(self.pointer) or not self._starts_allocation():
            raise NoFix(f"`{text}` does not stay at the start of its allocation; copy the data to the host first")
        measurer = Measurer(self.speller, text, element)
        length, *others = {measurer.measure(Pointer(each.region, (ZERO,))) for each in self.first.targets}
        if others:
            raise NoFix(f"`{text}` may point to buffers of different lengths; copy the data to the host first")
        transfers = self._transfers(patch)
        name = naming.host_name(patch, self.window.first, text)
        patch.title = "Work on a host copy of the array"
        if length.count == "1":
            declared, address, release = declaration(self.speller, element, name) + ";", f"&{name}", list[str]()
        else:
            declared, address, release = transfers.host_array(self.speller.type(element), name, length.count)
        fetch = (
            []
            if self._is_blank()
            else [*wait_for_launches(transfers, self.first), transfers.download(address, text, length.size)]
        )
        patch.before(self.window.first, "\n".join([declared, *fetch]), declares=True)
        self._redirect(patch, address)
        after = [transfers.upload(text, address, length.size)] * self.writes + release
        if after:
            patch.after(self.window.last, "\n".join(after))


def _loop_over(touch: Touch) -> nodes.Loop | None:
    """The range-based loop whose sequence, an object of a class, the touch goes through."""
    loop = touch.access.site.statement
    is_own = isinstance(loop, nodes.Loop) and loop.sequence is touch.pointer and touch.pointer.type.record
    return loop if is_own and isinstance(loop, nodes.Loop) else None


def _measurements(body: Body, call: nodes.Expr) -> Iterator[nodes.Expr]:
    """Each difference or comparison that the call's result goes into, at once or by way of a variable."""
    holders = (each for each in body.variables if each.initializer and nodes.uncast(each.initializer) is call)
    results = {call, *(use for each in holders for use in each.uses)}
    for node in nodes.walk(body.block):
        if isinstance(node, nodes.Binary) and node.operator in ("-", "==", "!=", "<"):
            operands = [node.left, node.right]
        elif isinstance(node, nodes.ExternalCall) and node.name == "distance":
            operands = node.arguments
        else:
            continue
        if not results.isdisjoint(map(nodes.uncast, operands)):
            yield node


def _index_of(element: nodes.Expr | None) -> nodes.Expr | None:
    return element.index if isinstance(element, nodes.Index) else None


def _one_element(touches: list[Touch]) -> nodes.Expr:
    elements = [each.element for each in touches]
    texts = {
        each and (index.at.text if (index := _index_of(each)) and index.constant != ZERO else "") for each in elements
    }
    if len(texts) > 1 or elements[0] is None:
        raise NoFix("the host touches several elements")
    return elements[0]


def _is_conditional(group: Group) -> bool:
    """Whether a condition inside the window stands between its start and the access."""
    site = group.accesses[0].site
    statement = site.statement_in(group.window.frame)
    is_nested = statement is None or group.window.first.moved_to(statement) != group.window.first
    return is_nested or any(
        word in group.window.first.statement.at.text.partition(group.touches[0].pointer.at.text)[0]
        for word in ("&&", "||", "?")
    )
