"""Adds the release that a destructor or a destroy function lacks."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.memory import lifetimes
from fixer.memory.cuda_api import releasers_of
from fixer.memory.events import Run
from fixer.memory.teardown import Forgotten, ForgottenRows, Sibling
from fixer.repair import classes, releases
from fixer.repair.patch import NoFix, Patch, source
from fixer.repair.spelling import Speller
from fixer.repair.spots import spot_in, spot_of
from fixer.rewrite import expressions
from fixer.symbolic.numbers import of


def plan(run: Run, member: Forgotten, patch: Patch) -> None:
    name = member.holder.name
    patch.title = f"Release `{name}`"
    api = (
        (lifetimes.releasers(member.regions[0], run.settings) if member.regions else None) or releasers_of(member.api)
    )[0]
    if not member.is_set:
        patch.doubt = f"`{name}` must be null in objects that do not allocate it themselves"
    if member.sibling is not None:
        _beside(member.sibling, name, api, patch)
    elif member.of_object is not None:
        spot = spot_of(member.of_object.site)
        holder = expressions.dereferenced(source(nodes.uncast(member.of_object.operand.expression).at))
        pointer = releases.name_of(run, member.regions[0], member.frame, spot.statement, member.of_object.state)
        if not pointer.startswith(expressions.member(holder, "")):
            raise NoFix("the member cannot be reached from the pointer that is released")
        patch.before(spot, releases.checked_release(patch, spot, api, pointer))
    else:
        _in_destructor(member, api, patch)


def release_rows(run: Run, rows: ForgottenRows, patch: Patch) -> None:
    table, loop = rows.of_table, rows.made.site.loops[-1]
    place = rows.made.destination.pointer if rows.made.destination else None
    if place is None or place.path != (of(loop.counter),) or loop.counter.limit is None:
        raise NoFix("the number of rows is not known; release each row ahead of the table")
    spot = spot_of(table.site)
    speller = Speller(run, table.site.frame, spot.statement, table.state)
    index = patch.fresh(spot.body, "i", "row")
    counted = loop.loop.setup.variables[0].type if isinstance(loop.loop.setup, nodes.Declare) else None
    row = expressions.element(source(nodes.uncast(table.operand.expression).at), index)
    bound = expressions.binary(index, "<", speller.number(loop.counter.limit))
    release = releases.checked_release(patch, spot, releasers_of(rows.made.api)[0], row)
    patch.title = "Release the rows first"
    patch.before(spot, f"for ({speller.type(counted) if counted else 'int'} {index} = 0; {bound}; ++{index}) {release}")


def _beside(sibling: Sibling, name: str, api: str, patch: Patch) -> None:
    statement = sibling.release.site.statement_in(sibling.frame)
    assert statement is not None
    spot = releases.release_spot(sibling.release, sibling.frame) or spot_in(sibling.frame, statement)
    other = source(sibling.pointer.at)
    pointer = other.removesuffix(sibling.holder.name) + name
    group = list(releases.with_reset(spot, sibling.release))
    texts = [releases.text_of(patch, each) for each in group]
    if (
        sibling.release.api == api
        and releases.only_releases(spot.statement)
        and "".join(texts).count(other)
        and '"' not in texts[0]
    ):
        # The neighbour's own form keeps its wrapper, its check and its reset.
        code = "\n".join(releases.renamed(each, sibling.holder.name, name) for each in texts)
    else:
        code = releases.checked_release(patch, spot, api, pointer)
        code += f"\n{pointer} = {patch.style(spot.written.path).null};" * (len(group) > 1)
    runs_twice = not any(frame.function.is_destructor for frame, _ in sibling.release.site.chain()[:1])
    resets = any(
        isinstance(each, nodes.Assign) and each.target.at.text == sibling.pointer.at.text
        for each in nodes.walk(spot.body.block)
    )
    if runs_twice and resets and len(group) == 1 and "=" not in code:
        code += f"\n{pointer} = {patch.style(spot.written.path).null};"
    patch.after(group[-1], code)


def _in_destructor(member: Forgotten, api: str, patch: Patch) -> None:
    frame = member.frame
    if "device" in frame.function.spaces:
        raise NoFix("the destructor also runs on the device; release the memory on the host")
    classes.append_to_body(patch, frame.function, frame.body, [releases.release_call(api, member.holder.name) + ";"])
