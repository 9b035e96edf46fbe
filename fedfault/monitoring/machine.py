"""What the monitor remembers of one machine: its last windows, its alarm and its reference."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.signals.drift import Shift, shift_of

REFERENCE_WINDOWS, TESTED_WINDOWS = 64, 16
_CALM = 0.8  # of the threshold; only below this can a drift be reported anew


class Memory(Payload):
    plan: str = ""  # a digest; the reference means nothing under another
    faults: list[str] = []  # of the last windows; empty for a healthy one
    alarm: str = ""  # its label
    drifting: bool = False
    reference: Array = np.zeros(0)
    recent: Array = np.zeros(0)


@dataclass(frozen=True)
class Change:
    """An alarm that begins, turns to another fault, or ends."""

    label: str  # empty if it ends
    anomalous: int


class Machine:
    def __init__(self, memory: Memory, plan: str, rule: tuple[int, int]) -> None:
        """By the `rule` (k, n), k of the last n windows raise an alarm."""
        self.plan, self.needed = plan, rule[0]
        self.faults, self.alarm = deque(memory.faults, rule[1]), memory.alarm
        same = memory.plan == plan
        self.drifting = memory.drifting and same
        self.reference, self.recent = (list(memory.reference) * same, list(memory.recent) * same)

    def memory(self) -> Memory:
        return Memory(
            plan=self.plan,
            faults=list(self.faults),
            alarm=self.alarm,
            drifting=self.drifting,
            reference=np.array(self.reference, np.float32),
            recent=np.array(self.recent, np.float32),
        )

    def count(self, fault: str) -> Change | None:
        """An alarm ends only when all the last windows are healthy."""
        self.faults.append(fault)
        counts = Counter(filter(None, self.faults))
        [(label, most)] = counts.most_common(1) or [("", 0)]
        # To replace a standing alarm, another fault must fill all the last windows.
        enough = most in (0, self.faults.maxlen) if self.alarm else counts.total() >= self.needed
        if label == self.alarm or not enough:
            return None
        self.alarm = label
        return Change(label, counts.total())

    def compare(self, values: Array, familiar: bool, threshold: float | None) -> Shift | None:
        """Take a window that was judged healthy. Gives a shift when a drift begins.

        The reference is made once. Renewed, it would follow a fault that grows slowly.
        """
        if len(self.reference) < REFERENCE_WINDOWS:
            self.reference += [values.astype(np.float32)] * (familiar and not self.alarm)
            return None
        self.recent.append(values.astype(np.float32))
        if len(self.recent) < TESTED_WINDOWS:
            return None
        shift = shift_of({"": np.array(self.reference)}, {"": np.array(self.recent)}, threshold)
        assert shift
        begins, self.recent = shift.drifted and not self.drifting, []
        self.drifting = shift.distance > shift.threshold * (_CALM if self.drifting else 1)
        return shift if begins else None
