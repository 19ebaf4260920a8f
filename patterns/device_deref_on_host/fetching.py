"""What each way of fetching device memory to the host needs."""

from __future__ import annotations

from fixer.ir.types import Form, Type
from fixer.memory.events import Access, Launch
from fixer.repair.patch import NoFix, Patch
from fixer.repair.spots import Spot
from fixer.repair.transfers import Lines, Transfers
from fixer.symbolic.numbers import ZERO


def include_runtime(patch: Patch, spot: Spot) -> None:
    if not spot.written.path.endswith(".cu") and not any(
        "cuda" in name for each in spot.body.scope.inclusion.unit.files.values() for _, name, _ in each.includes
    ):
        patch.need_include(spot.written.path, "<cuda_runtime.h>")


def wait_for_launches(transfers: Transfers, access: Access) -> Lines:
    """A blocking copy does not wait for a non-blocking stream."""
    history, spot = access.targets[0].region.history, transfers.spot
    launches = [each for each in history if isinstance(each, Launch) and each.site.tick < access.site.tick]
    stream = launches[-1].stream if launches else None
    is_ordered = (
        stream is None or stream.value == ZERO or (stream.region is not None and stream.region.type.key == "stream")
    )
    text = spot.body.block.at.text[: spot.statement.at.start - spot.body.block.at.start]
    return [] if is_ordered or "Synchronize" in text.rpartition("<<<")[2] else [transfers.call("cudaDeviceSynchronize")]


def require_plain(type_: Type) -> None:
    record = type_.element.record
    if type_.form is Form.VOID:
        raise NoFix("the pointer has no element type")
    if record is not None:
        constructors = record.methods(record.name)
        has_default = not constructors or any(not each.parameter_types for each in constructors)
        if record.is_polymorphic or (record.destructor and record.destructor.is_user_written) or not has_default:
            raise NoFix(f"a host `{record.name}` cannot be made from bytes; copy the members that are needed")
