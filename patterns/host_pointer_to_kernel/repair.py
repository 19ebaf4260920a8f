"""Mends `make<<<1, 1>>>(&d_object)` with `*out = new T`, where the host treats the object as its own allocation."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.memory import cells
from fixer.memory.events import Allocate, Launch, Release, Run
from fixer.memory.reach import Root
from fixer.memory.values import Pointer, Space
from fixer.repair.checks import check_launch
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.plans import Plan
from fixer.repair.spots import spot_of
from fixer.repair.transfers import Transfers
from fixer.repair.type_spelling import spell_type
from fixer.source.file import Range
from fixer.symbolic.operations import same_value


def construct_in_place(run: Run, root: Root) -> Plan | None:
    launch = root.use
    argument = nodes.uncast(root.argument.expression) if root.argument else None
    if not isinstance(launch, Launch) or launch.frame is None or not isinstance(argument, nodes.Address):
        return None
    parameter = launch.frame.body.parameters[launch.arguments.index(root.argument)] if root.argument else None
    made = [each for each in launch.events if isinstance(each, Allocate) and isinstance(each.expression, nodes.New)]
    if parameter is None or len(made) != 1 or len(parameter.uses) != 1 or len(root.tree.links) != 1:
        return None
    [allocation] = made
    statement = allocation.site.statement
    store = statement.expression if isinstance(statement, nodes.Evaluate) else None
    if (
        not isinstance(store, nodes.Assign)
        or not store.target.at.holds(parameter.uses[0].at)
        or allocation.api != "new"
    ):
        return None
    held = cells.load(launch.state, root.tree.links[0].target)
    block = held.region.allocation if isinstance(held, Pointer) and held.region.space is Space.DEVICE else None
    releases = [each for each in allocation.region.history if isinstance(each, Release)]
    if block is None and all(each.site.frame.on_device for each in releases):
        # It is a device-heap object from start to end, so only the slot for its address needs staging.
        return None

    def plan(patch: Patch) -> None:
        assert isinstance(store, nodes.Assign) and isinstance(argument, nodes.Address) and parameter is not None
        launches = [each for each in run.of(Launch) if each.kernel is launch.kernel]
        if (
            any(each.expression is not launch.expression for each in launches)
            or len(launch.kernel.declarations if launch.kernel else ()) > 1
        ):
            raise NoFix("the kernel is launched or declared elsewhere too")
        patch.title = "Construct the object in memory from cudaMalloc"
        spot, built = spot_of(launch.site), allocation.expression.type.pointee
        size = f"sizeof({spell_type(built, spot.body.scope)})"
        if block is None:
            patch.before(spot, Transfers(patch, spot).allocate(source(argument.operand.at), size))
        elif block.size and not (block.size.number and same_value(block.size.number, run.model.size_of(built))):
            patch.replace(block.size.expression.at, size)
        patch.replace(argument.at, source(argument.operand.at))
        declared = exact(parameter.declaration)
        star = patch.scan(declared.path).code.rindex("*", declared.start, declared.end)
        patch.replace(Range(declared.path, star, star + 1), "")
        new = exact(allocation.expression.at)
        patch.replace(Range(new.path, exact(store.at).start, new.start + len("new")), f"new ({parameter.name})")
        patch.need_include(new.path, "<new>")
        for release in {each.expression: each for each in releases if each.site.frame.on_device}.values():
            _destroy_only(patch, run, release, allocation)
        if all(each.site.frame.on_device for each in releases):
            for last in releases[-1:]:
                after = spot_of(next(each for each in run.of(Launch) if last in each.events).site)
                patch.after(after, Transfers(patch, after).free(source(argument.operand.at)))
        check_launch(patch, spot)

    return plan


def _destroy_only(patch: Patch, run: Run, release: Release, allocation: Allocate) -> None:
    others = [each for _, each in run.in_kernels(Release) if each.expression is release.expression]
    record = release.operand.expression.type.pointee.record
    if record is None or any(each.operand.region is not allocation.region for each in others):
        raise NoFix("the kernel that deletes it also deletes objects from the device heap")
    patch.replace(release.expression.at, f"{source(release.operand.expression.at)}->~{record.name}()")
