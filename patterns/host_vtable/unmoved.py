"""Objects that reach a kernel with no upload: as an argument, or in memory that both sides share."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.records import Record
from fixer.ir.types import Form
from fixer.memory import cells
from fixer.memory.events import Allocate, Release, Run, VirtualCall
from fixer.memory.handovers import Handover
from fixer.memory.objects import has_virtual_destructor
from fixer.memory.reach import roots_of
from fixer.memory.usage import usages
from fixer.memory.values import CLASS, Built, Region
from fixer.repair import naming
from fixer.repair.givens import Given
from fixer.repair.host_memory import stage
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spots import Spot, spot_of
from fixer.repair.type_spelling import spell_type

from .copies import require_copyable
from .kernels import Kernels
from .rule import Crossing


def copy_in_kernel(crossing: Crossing, patch: Patch) -> None:
    """A local copy of the argument has the device's vtable."""
    frame, variable = crossing.launch.frame, crossing.target.region.variable
    if frame is None or variable not in frame.body.parameters or variable is None or variable.type.record is None:
        raise NoFix("the object's bytes reach the call by a way that cannot be followed")
    require_copyable(variable.type.record)
    patch.title = "Copy-construct the argument in the kernel"
    spot = Spot(frame.function, frame.body, frame.body.block)
    name = naming.plain_name(patch, spot, "host", variable.name)
    patch.replace(variable.at, name)
    local = f"{spell_type(variable.type, frame.body.scope)} {variable.name}({name});"
    patch.at_start_of(
        frame.body, f"// The argument holds the host's vtable pointer; a copy made here gets the device's.\n{local}"
    )


def rebuild_in_place(run: Run, crossing: Crossing, patch: Patch) -> None:
    """For shared memory whose object the host never calls virtually."""
    region = crossing.target.region
    on_host = [
        each for each in usages(region) if each.by_host_code and each.event.site.frame.function.declaration.is_virtual
    ]
    made = [each for each in crossing.built if region.allocation and each.by.site.tick > region.allocation.site.tick]
    built = cells.load(crossing.launch.state, crossing.target.field(CLASS))
    calls = any(target.region is region for each in run.of(VirtualCall) for target in each.object)
    if on_host or calls or not made or not isinstance(built, Built) or _is_deleted_virtually(region, built.record):
        raise NoFix("both sides call the object virtually; give the device its own copy")
    require_copyable(built.record)
    spot = spot_of(built.by.site)
    statement = spot.statement
    if isinstance(statement, nodes.Declare) and len(statement.variables) == 1:
        text, type_ = statement.variables[0].name, statement.variables[0].type
    elif isinstance(statement, nodes.Evaluate) and isinstance(statement.expression, nodes.Assign):
        text, type_ = source(statement.expression.target.at), statement.expression.target.type
    elif (
        isinstance(statement, nodes.Evaluate)
        and isinstance(statement.expression, nodes.New)
        and statement.expression.placement
    ):
        placement = nodes.uncast(statement.expression.placement)
        text, type_ = source(placement.at), placement.type
    else:
        raise NoFix("the object is built inside a larger statement")
    if type_.form is not Form.POINTER or (isinstance(region.allocation, Allocate) and region.allocation.api == "new[]"):
        raise NoFix("the object is not built by `new`")
    name = spell_type(built.record.type, spot.body.scope)
    kernels = Kernels(patch, spot, None)
    pointer = text if type_.pointee.record is built.record else f"static_cast<{name}*>({text})"
    patch.after(spot, "\n".join([*kernels.rebuild(pointer, ""), kernels.transfers.call("cudaDeviceSynchronize")]))


def _is_deleted_virtually(region: Region, record: Record) -> bool:
    releases = [each for each in region.history if isinstance(each, Release)]
    by_delete = any(isinstance(frame.call, nodes.Delete) for each in releases for frame, _ in each.site.chain())
    by_hand = any(each.by_host_code and each.event.site.frame.function.is_destructor for each in usages(region))
    by_hand |= any("~" in each.site.frame.body.block.at.text for each in releases)
    return has_virtual_destructor(record) and (by_delete or by_hand)


def stage_a_copy(run: Run, crossing: Crossing, patch: Patch) -> None:
    """The next round finds the copy, and builds the object in it."""
    launch = crossing.launch
    for root in roots_of(launch):
        node = next((each for each in root.tree.walk() if each.regions == [crossing.target.region]), None)
        if root.argument is not None and node is not None and not node.children:
            node.is_kept_on_host = True
            stage(
                run, [Given(root, Handover(launch.site.frame, launch.site.statement, root.argument.expression))], patch
            )
            return
    raise NoFix("both sides call the object virtually; give the device its own copy")
