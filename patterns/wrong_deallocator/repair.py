"""Puts the matching call in the place of a wrong release."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.functions import Body
from fixer.ir.nodes import Expr
from fixer.ir.types import Form
from fixer.memory import lifetimes, objects
from fixer.memory.cuda_api import RELEASERS
from fixer.memory.events import Copy, Frame, Release, Run
from fixer.memory.values import Region, Space
from fixer.repair import releases
from fixer.repair.checks import check_launch, checked
from fixer.repair.patch import NoFix, Patch, exact, source
from fixer.repair.spots import Spot, is_macro_use, spot_in
from fixer.repair.type_spelling import spell_type
from fixer.rewrite import expressions
from fixer.rewrite.templates import render
from fixer.source.file import Range

from .pairing import pair_again


def plan(run: Run, release: Release, region: Region, right: str, patch: Patch) -> None:
    operand = nodes.uncast(release.operand.expression)
    made = region.allocation
    if isinstance(operand, nodes.Address) and operand.operand.type.form is Form.POINTER and made is None:
        patch.title = "Release the pointer, not its address"
        patch.replace(release.operand.expression.at, source(operand.operand.at))
    elif release.site.frame.on_device and made is not None and region.space is not Space.DEVICE_HEAP:
        _release_on_host(run, release, region, patch)
    elif len(release.operand.targets) > 1:
        _choose_by_flag(run, release, patch)
    elif not right or any(not lifetimes.mismatches(each, region, run.settings) for each in _others(release, region)):
        _retarget_or_remove(run, release, region, patch)
    elif region.space is Space.DEVICE_HEAP and not release.site.frame.on_device:
        _release_in_kernel(release, region, right, patch)
    else:
        _change_call(run, release, region, right, patch)


def release_start(run: Run, release: Release, region: Region, patch: Patch) -> None:
    site, operand = release.site, nodes.uncast(release.operand.expression)
    patch.title = "Release the start of the allocation"
    patch.replace(operand.at, releases.name_of(run, region, site.frame, site.statement, release.state))


def _release_on_host(run: Run, release: Release, region: Region, patch: Patch) -> None:
    """A kernel may destroy an object in memory from the host, but only the host can release that."""
    call, spot = release.expression, releases.release_spot(release, release.site.frame)
    rivals = (each for _, each in run.in_kernels(Release) if each.expression is call)
    if spot is None or not all(_is_wrong(run, each) for each in rivals) or getattr(call, "is_array", False):
        raise NoFix("device code cannot release it; destroy the object there, and release the memory on the host")
    patch.title = "Release the memory on the host"
    record = release.operand.expression.type.pointee.record
    if isinstance(call, nodes.Delete) and record is not None:
        patch.replace(call.at, f"{expressions.primary(source(call.operand.at))}->~{record.name}()")
    else:
        releases.remove(patch, spot)
    if all(each.site.frame.on_device for each in lifetimes.releases_of(region)):
        launch = next(each for each, event in run.in_kernels(Release) if event is release)
        host = spot_in(launch.site.frame, launch.site.statement)
        name = releases.name_of(run, region, launch.site.frame, host.statement, launch.state)
        check_launch(patch, host)
        patch.after(host, releases.release_statement(patch, host, region, name))


def _others(release: Release, region: Region) -> list[Release]:
    """The other releases that happen whenever this one does."""
    facts = set(release.site.facts)
    others = (each for each in lifetimes.releases_of(region) if each is not release and each.operand.region is region)
    return [each for each in others if facts.issuperset(each.site.facts) and each.site.loops == release.site.loops]


def _retarget_or_remove(run: Run, release: Release, region: Region, patch: Patch) -> None:
    """The memory needs no release here. The call may be meant for its twin on the other side."""
    copies = (each for each in region.history if isinstance(each, Copy))
    twins = {operand.region for each in copies for operand in (each.destination, each.source)} - {region}
    meant = [
        each
        for each in twins
        if each is not None
        and release.api in (lifetimes.releasers(each, run.settings) or ())
        and not (each.is_out_of_hand or lifetimes.releases_of(each))
        and all(use.site.tick < release.site.tick for use in each.history)
    ]
    frame = release.site.frame
    if len(meant) == 1:
        name = releases.name_of(run, meant[0], frame, release.site.statement, release.state)
        patch.title = f"Release `{name}` instead"
        patch.replace(release.operand.expression.at, name)
        return
    spot = releases.removable(run, release, frame, lambda each: _is_wrong(run, each))
    if spot is None:
        raise NoFix("this call must not be made for this memory, but other calls that reach it need it")
    patch.title = "Remove the release"
    releases.remove(patch, spot)


def _is_wrong(run: Run, release: Release) -> bool:
    targets = release.operand.targets
    return bool(targets) and all(lifetimes.mismatches(release, each.region, run.settings) for each in targets)


def _change_call(run: Run, release: Release, region: Region, right: str, patch: Patch) -> None:
    if pair_again(run, release, region, right, patch):
        return
    patch.title = f"Release it with `{right}`"
    chain = release.site.chain()
    for depth, pointer in lifetimes.as_passed(release):
        frame, statement = chain[depth]
        spot = spot_in(frame, statement)
        rivals = [each for each in run.of(Release) if depth or each.expression.at == release.expression.at]
        rivals = [each for each in rivals if releases.runs_under(each, spot) and each.operand.targets]
        if not all(needs(run, each, right) for each in rivals if each.operand.region or depth):
            continue
        if depth == 0 and release.expression.at.written is not None:
            rewrite(patch, spot, release, region, right)
            return
        whole = releases.release_spot(release, frame)
        if whole is not None and len({each.expression for each in rivals} | {release.expression}) == 1:
            name = _written_operand(pointer)
            resets = any(isinstance(each, nodes.Assign) and each.target.type.is_address for each in _walk(release))
            reset = f"\n{name} = {patch.style(whole.written.path).null};" if resets else ""
            patch.replace_statement(whole, _statement(patch, whole, right, name) + reset)
            return
    if not _add_flag_test(run, release, patch):
        raise NoFix("other memory that reaches this call needs it as it is; release each kind with its own call")


def _walk(release: Release) -> list[nodes.Node]:
    """The code of the macro or the wrapper that makes the release."""
    spot = spot_in(release.site.frame, release.site.statement)
    return list(nodes.walk(spot.statement if is_macro_use(spot.statement) else spot.body.block))


def needs(run: Run, release: Release, right: str) -> bool:
    allowed = (lifetimes.releasers(each.region, run.settings) for each in release.operand.targets)
    return all(each is None or right in each for each in allowed)


def _written_operand(pointer: Expr) -> str:
    """A macro's body wraps its argument in parentheses and casts, which are left behind."""
    return source(nodes.uncast(pointer).at)


def _statement(patch: Patch, spot: Spot, api: str, pointer: str) -> str:
    """A changed call stays bare beside bare releases or, where there are no others, beside bare memory calls."""
    is_checked = releases.checks_releases(spot)
    if is_checked is None:
        bare = (each.expression for each in nodes.walk(spot.body.block) if isinstance(each, nodes.Evaluate))
        names = (each.name for each in bare if isinstance(each, nodes.ExternalCall) and not each.at.uses)
        is_checked = not any(name.startswith(("cudaM", "cuMem")) for name in names)
    return (
        releases.checked_release(patch, spot, api, pointer) if is_checked else f"{releases.release_call(api, pointer)};"
    )


def rewrite(patch: Patch, spot: Spot, release: Release, region: Region, right: str, may_check: bool = True) -> None:
    call, operand = release.expression, release.operand.expression
    if isinstance(call, nodes.Delete) and right.startswith("delete"):
        whole, inner = exact(call.at), exact(operand.at)
        head = patch.file(whole.path).text[whole.start : inner.start]
        if "(" in head:
            # The grammar takes `delete[] (p)` for a lambda.
            patch.replace(whole, f"{right} {expressions.tight(source(operand.at))}")
        else:
            patch.replace(Range(whole.path, whole.start, inner.start), f"{right} ")
        return
    pointer = source(operand.at)
    is_same_form = {release.api, right} <= RELEASERS and right.startswith("cuda") == release.api.startswith("cuda")
    if is_same_form and isinstance(call, nodes.ExternalCall) and len(call.arguments) == 1:
        patch.replace(call.name_at, right)
        return
    if right.startswith("delete"):
        bare = nodes.uncast(operand)
        is_typed = bare.type.pointee.form is not Form.VOID and bare.type.pointee.key in (region.type.key, "?")
        is_base = bare.type.pointee.record is not None
        cast = "" if is_typed or is_base else f"({spell_type(region.type, spot.body.scope)}*)"
        pointer = cast + expressions.tight(source(bare.at))
    elif operand.type.pointee.const:
        pointer = f"(void*){expressions.tight(pointer)}"
    elif right.startswith("cuMemFree") and operand.type.form is Form.POINTER and "Host" not in right:
        pointer = f"(CUdeviceptr){expressions.tight(pointer)}"
    whole_spot = releases.release_spot(release, release.site.frame)
    is_status_kept = isinstance(getattr(spot.statement, "expression", None), nodes.Assign) and not is_macro_use(
        spot.statement
    )
    if is_status_kept and right in RELEASERS:
        patch.replace(call.at, releases.release_call(right, pointer))
        return
    if whole_spot is None:
        raise NoFix(f"the call's result is used; release the memory with `{right}`")
    statement = _statement(patch, spot, right, pointer) if may_check else f"{releases.release_call(right, pointer)};"
    patch.replace_statement(spot, _destruction(release, region) + statement)


def _destruction(release: Release, region: Region) -> str:
    """`delete` also ran the destructor of an object in memory that the host can reach."""
    call, type_ = release.expression, release.operand.expression.type.pointee
    if not isinstance(call, nodes.Delete) or type_.record is None or not objects.needs_destruction(type_):
        return ""
    if region.space is Space.DEVICE:
        return ""
    if call.is_array:
        raise NoFix("the elements have destructors; run each, then release the memory with the matching call")
    destructor = expressions.member(expressions.dereferenced(source(call.operand.at)), f"~{type_.record.name}")
    return f"{destructor}();\n"


def _choose_by_flag(run: Run, release: Release, patch: Patch) -> None:
    regions = [each.region for each in release.operand.targets]
    rights = {(lifetimes.releasers(each, run.settings) or ("",))[0] for each in regions}
    if len(rights) == 1 and all(rights) and all(each.space is not Space.DEVICE_HEAP for each in regions):
        _change_call(run, release, regions[0], rights.pop(), patch)
    elif not _add_flag_test(run, release, patch):
        raise NoFix("the pointer may hold either of two kinds of memory; release each with its own call")


def _picking_frame(release: Release, region: Region) -> Frame:
    """The function that releases the memory, or for a destructor the same object's constructor."""
    own = release.site.frame
    makers = (each for each, _ in region.allocation.site.chain()) if region.allocation else ()
    built = (each for each in makers if each.function.is_constructor and each.function.record is own.function.record)
    return next(built, own) if own.function.is_destructor else own


def _unchanged(test: nodes.If, spot: Spot) -> str | None:
    for node in nodes.walk(test.condition):
        if isinstance(node, (nodes.Call, nodes.ExternalCall, nodes.Member, nodes.Index, nodes.Assign)):
            return None
        if isinstance(node, nodes.Name) and node.variable.storage in (nodes.Storage.LOCAL, nodes.Storage.PARAMETER):
            ended = node.variable.storage is nodes.Storage.LOCAL and node.variable.scope_end < spot.statement.at.start
            if ended or any(each.at.start > test.at.start for each in node.variable.writes):
                return None
    return source(test.condition.at)


def _as_member(condition: Expr, constructor: Body) -> str | None:
    """A constructor's test in terms of members that only constructors set."""
    kept = {nodes.variable_of(value): field for field, value in constructor.initializers if field}
    text, fields = source(condition.at), []
    for node in nodes.walk(condition):
        if isinstance(node, (nodes.Call, nodes.ExternalCall, nodes.Assign)):
            return None
        if isinstance(node, nodes.Member) and node.field is not None:
            fields.append(node.field)
        elif isinstance(node, nodes.Name) and node.constant is None:
            if (field := kept.get(node.variable)) is None or node.variable.writes:
                return None
            text = releases.renamed(text, node.variable.name, field.name)
            fields.append(field)
    methods = (each for field in fields for each in field.owner.all_methods if not each.is_constructor)
    code = (node for each in methods if (body := each.body(device=False)) for node in nodes.walk(body.block))
    is_set_later = any(isinstance(each, nodes.Assign) and lifetimes.named_field(each.target) in fields for each in code)
    return None if is_set_later else text


def _add_flag_test(run: Run, release: Release, patch: Patch) -> bool:
    """Where an `if` in this function or in the constructor picks the allocator, the same test picks the release."""
    spot = releases.release_spot(release, release.site.frame)
    same_call = (each for each in run.of(Release) if each.expression is release.expression)
    picked: dict[tuple[nodes.If, bool], str] = {}
    frames: set[Frame] = set()
    for event, region in ((each, target.region) for each in same_call for target in each.operand.targets):
        frame = _picking_frame(event, region)
        made = region.allocation.site.statement_in(frame) if region.allocation else None
        frames.add(frame)
        branches = (each for each in nodes.ancestors(made) if isinstance(each.parent, nodes.If)) if made else ()
        branch = next((each for each in branches if each.parent and not each.parent.at.uses), None)
        allowed = lifetimes.releasers(region, run.settings)
        if branch is None or not isinstance(branch.parent, nodes.If) or not allowed:
            return False
        if picked.setdefault((branch.parent, branch is branch.parent.then), allowed[0]) != allowed[0]:
            return False
    tests = {test for test, _ in picked}
    if spot is None or len(tests) != 1 or len(picked) != 2:
        return False
    test = tests.pop()
    constructors = [each.body for each in frames if each.function.is_constructor]
    is_teardown = bool(constructors) and release.site.frame.function.is_destructor
    condition = _as_member(test.condition, constructors[0]) if is_teardown else _unchanged(test, spot)
    if condition is None:
        return False
    pointer = _written_operand(release.operand.expression)
    then, otherwise = (_statement(patch, spot, picked[test, side], pointer) for side in (True, False))
    patch.title = "Pick the release as the allocation was picked"
    code = render(__file__, "by_flag", condition=condition, then=then, otherwise=otherwise)
    if spot.is_lone_body:
        raise NoFix("the call is the unbraced body of another statement; release each kind with its own call")
    patch.replace_statement(spot, code)
    return True


def _release_in_kernel(release: Release, region: Region, right: str, patch: Patch) -> None:
    frame, operand = release.site.frame, nodes.uncast(release.operand.expression)
    spot = releases.release_spot(release, frame)
    if spot is None or spot.body.scope.view.file.suffix not in (".cu", ".cuh") or frame.function.arguments:
        raise NoFix(f"release it in a kernel, with `{right}`")
    if frame.function.record is not None and frame.function.record.arguments:
        raise NoFix(f"release it in a kernel, with `{right}`")
    element = operand.type.pointee if operand.type.pointee.form is not Form.VOID else region.type
    type_name = "void" if right == "free" else spell_type(element, spot.body.scope)
    pointer = source(operand.at)
    if right != "free" and element is not operand.type.pointee:
        pointer = f"({type_name}*){expressions.tight(pointer)}"
    stem = "freeOnDevice" if right == "free" else "deleteArrayOnDevice" if "[" in right else "deleteOnDevice"
    kernel = stem if patch.is_free(spot.body, stem) else patch.fresh(spot.body, stem)
    code = render(__file__, "release_kernel", name=kernel, type=type_name, call=releases.release_call(right, "memory"))
    patch.title = "Release it in a kernel"
    patch.add_ahead_of(spot.body.declaration, code.rstrip("\n"), shared=True)
    checks = (checked(patch, spot, call) for call in ("cudaGetLastError()", "cudaDeviceSynchronize()"))
    patch.replace_statement(spot, "\n".join((f"{kernel}<<<1, 1>>>({pointer});", *checks)))
