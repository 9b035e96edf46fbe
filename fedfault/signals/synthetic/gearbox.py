"""A gear pair: mesh harmonics, with sidebands where a fault modulates them."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.synthetic.physics import Machine, Take

TEETH = 23


def _signal(take: Take, label: str) -> Array:
    state, shaft = take.conditions, take.shaft_hz
    turn = take.tone(shaft)
    modulation = 1 + 0.02 * turn
    if label == "eccentric":  # the mesh tightens and slackens once a turn
        modulation += 0.5 * state.severity * turn
    if label == "chipped_tooth":  # one tooth falls short: a brief dip, and so wide sidebands
        modulation -= 0.8 * min(state.severity, 1.2) * np.exp(60 * (turn - 1))
    decay = 1.8 - 1.0 * min(state.severity, 1.5) * (label == "wear")  # worn flanks add harmonics
    mesh = sum(take.tone(order * TEETH * shaft) / order**decay for order in range(1, 6))
    signal = take.hiss(2, 0.03) + np.outer([1, 0.6], 0.3 * (0.4 + state.load) * modulation * mesh)
    signal += np.outer([1, 0.2], 0.04 * turn)
    if label == "chipped_tooth":
        signal += np.outer([1, 0.8], take.ring(0.8 * state.severity * take.impacts(shaft), 4200))
    return np.asarray(signal)


MACHINE = Machine(
    faults=("chipped_tooth", "wear", "eccentric"),
    channels=("radial", "axial"),
    sample_rate=12_800,
    signal=_signal,
    speed=lambda draw, load: 1200 + 600 * draw,
    settings={"features": "orders"},
)
