"""The events that say how a kernel computes and tests its indices."""

from __future__ import annotations

from fixer.ir.nodes import Variable
from fixer.memory.events import Event
from fixer.symbolic.numbers import Num


class Computed(Event):
    """A kernel's integer variable is given the value of `expression`."""

    value: Num


class Compared(Event):
    """Device code orders two numbers, of which at least one differs between threads or iterations."""

    left: Num
    right: Num
    outcome: Num


class ComputedPart(Event):
    """In a kernel: an integer member, such as `p.z`, of a local that never changes."""

    variable: Variable
    name: str
    value: Num


class Widened(Event):
    """A product that was computed in 32 bits becomes a 64-bit variable or result. `value` is its true value."""

    value: Num
