"""Partial discharge: each kind of defect fires at its own phases of the 50 Hz voltage."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.synthetic.physics import Machine, Take

SUPPLY_HZ = 50

# Per defect: the sensor's ringing frequency, the spread of the pulses' log size, and for each
# cluster its phase and width in degrees, its pulses per cycle and their signed size.
DEFECTS = {
    "corona": (4000, 0.1, [(270, 12, 9, -0.25)]),
    "void": (9000, 0.4, [(45, 20, 4, 0.4), (225, 20, 4, -0.4)]),
    "surface": (6000, 0.6, [(60, 25, 2, 0.7), (240, 25, 6, -0.3)]),
    "floating": (9000, 0.05, [(30, 15, 1, 2.5), (210, 15, 1, -2.5)]),
}


def _signal(take: Take, label: str) -> Array:
    state = take.conditions
    signal = take.hiss(1, 0.04) + 0.02 * np.sin(2 * np.pi * SUPPLY_HZ * take.time)
    if label in DEFECTS:
        ringing_hz, spread, clusters = DEFECTS[label]
        cycles = int(SUPPLY_HZ * take.time[-1]) + 1
        for phase, width, per_cycle, size in clusters:
            count = take.random.poisson(per_cycle * cycles * (0.5 + state.load))
            turns = take.random.integers(cycles, size=count)
            moments = (turns + take.random.normal(phase, width, count) / 360) / SUPPLY_HZ
            sizes = size * state.severity * take.random.lognormal(0, spread, count)
            signal += take.ring(take.impulses(moments, sizes), ringing_hz, damping=0.15)
    return np.asarray(signal)


MACHINE = Machine(
    faults=tuple(DEFECTS),
    channels=("sensor",),
    sample_rate=25_600,
    signal=_signal,
    speed=None,
    settings={"features": ["spectrum", "stats"], "window": 8192},
)
