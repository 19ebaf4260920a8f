"""Guards the function to which a generic kernel hands its index, as the kernel's other instances have other lengths."""

from __future__ import annotations

from fixer.ir import nodes
from fixer.ir.types import Form
from fixer.memory.bounds import bounds_for
from fixer.memory.dimensions import grid_indices, thread_indices
from fixer.memory.events import Frame, Launch
from fixer.memory.indices import Computed
from fixer.memory.reaches import Overrun
from fixer.memory.witness import Limits
from fixer.repair.kernel_code import needs_all_threads
from fixer.repair.kernel_lengths import KernelSpeller, Lengths
from fixer.symbolic.numbers import Num


def guard_functor(lengths: Lengths, overruns: list[Overrun], limits: Limits) -> bool:
    """False unless one `void` method makes all the accesses, and its own object knows the length."""
    run, launch = lengths.run, lengths.launch
    chains = (each.reach.event.site.chain() for each in overruns)
    callee, *others = {next((frame for frame, _ in chain if frame.caller is launch.frame), None) for chain in chains}
    call = callee.call if callee else None
    if (
        others
        or callee is None
        or not isinstance(call, nodes.Call)
        or callee.function.return_type.form is not Form.VOID
    ):
        return False
    bounds = bounds_for(launch, overruns, limits, thread_indices(launch) + grid_indices(launch))
    if not bounds or call.receiver is None or callee.call_statement is None or needs_all_threads(run, launch):
        return False
    speller, owner = KernelSpeller(run, launch, callee.call_statement), f"{call.receiver.at.text}."
    speller.in_scope = [each for each in speller.in_scope if each.text.startswith(owner)]
    tests = []
    for bound in bounds:
        index, length = _parameter_with(launch, callee, bound.index.value), speller.length(bound.lengths)
        if index is None or length is None:
            return False
        tests.append(f"{index} >= {length.replace(owner, '')}")
    patch = lengths.patch
    patch.at_start_of(callee.body, f"if ({' || '.join(tests)}) return;")
    patch.title = "Return from the threads past the end"
    patch.doubt = next((each.doubt for each in bounds if each.doubt), patch.doubt)
    if any(each.body is callee.body and each.call is not call for each in run.frames):
        patch.doubt = f"`{callee.function!r}` has other callers, which may need the indices that it now leaves out"
    return True


def _parameter_with(launch: Launch, callee: Frame, value: Num) -> str | None:
    given = {each.expression for each in launch.events if type(each) is Computed and each.value == value}
    pairs = zip(callee.body.parameters, callee.arguments, strict=False)
    return next((parameter.name for parameter, argument in pairs if argument in given), None)
