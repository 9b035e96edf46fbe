"""A rotor on rolling bearings: a defect is struck at its own rate, and the housing rings."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.plan import Bearing
from fedfault.signals.synthetic.physics import Machine, Take

GEOMETRY = Bearing(elements=9, element_diameter=7.94, pitch_diameter=39.04)
MODES_HZ = (1300, 2800, 4300)

# Per defect: its rate, the order at which it passes through the load zone, how strongly its
# path to the sensor carries each mode, and how strongly each axis feels it.
_DEFECTS = {
    "outer_race": ("outer_race", None, (0.3, 1.0, 0.3), (0.5, 1.0, 0.3)),
    "inner_race": ("inner_race", 1.0, (1.0, 0.6, 0.1), (0.9, 0.9, 0.3)),
    "ball": ("element", GEOMETRY.fault_orders()["cage"], (0.2, 0.4, 1.4), (0.8, 0.8, 0.6)),
}


def _signal(take: Take, label: str) -> Array:
    state, shaft = take.conditions, take.shaft_hz
    unbalance = (shaft / 25) ** 2 * (0.04 + 0.14 * state.severity * (label == "imbalance"))
    coupling = (0.5 + state.load) * (0.012 + 0.07 * state.severity * (label == "misalignment"))
    signal = take.hiss(3, 0.03) + np.outer([1, 0.7, 0.1], unbalance * take.tone(shaft))
    for order in (2, 4, 6):
        signal += np.outer([0.5, 0.5, 1], 2 / order * coupling * take.tone(order * shaft))
    for axis, roughness in enumerate(take.hiss(3, 0.008 * (0.5 + state.load))):
        signal[axis] += sum(take.ring(roughness, hz) for hz in MODES_HZ)
    if label in _DEFECTS:
        rate, passing, modes, axes = _DEFECTS[label]
        force = take.impacts(GEOMETRY.fault_orders()[rate] * shaft, slip=0.01)
        if passing:
            force *= 0.6 + 0.4 * take.tone(passing * shaft)
        force *= 0.3 * state.severity * (0.5 + state.load)
        ringing = [share * take.ring(force, hz) for share, hz in zip(modes, MODES_HZ, strict=True)]
        signal += np.outer(axes, np.sum(ringing, axis=0))
    return signal


MACHINE = Machine(
    faults=("outer_race", "inner_race", "ball", "imbalance", "misalignment"),
    channels=("horizontal", "vertical", "axial"),
    sample_rate=12_000,
    signal=_signal,
    speed=lambda draw, load: 1200 + 900 * draw,
)
