"""The three currents of a four-pole induction motor on a 50 Hz supply."""

import numpy as np

from fedfault.codec import Array
from fedfault.signals.synthetic.physics import Machine, Take

SUPPLY_HZ, SYNCHRONOUS_RPM = 50, 1500


def _signal(take: Take, label: str) -> Array:
    state = take.conditions
    slip = 1 - state.rpm / SYNCHRONOUS_RPM

    def three_phase(hz: float, sequence: int = 1) -> Array:
        lags = sequence * np.arange(3)[:, None] / 3
        return np.asarray(np.cos(2 * np.pi * (hz * take.time + take.random.random() - lags)))

    current = three_phase(SUPPLY_HZ) + 0.004 * three_phase(SUPPLY_HZ, -1)
    current += state.mounting * 0.03 * three_phase(5 * SUPPLY_HZ, -1)
    current += state.mounting * 0.015 * three_phase(7 * SUPPLY_HZ)
    if label == "broken_bar":  # the rotor's backward field, and the speed ripple that it causes
        for multiple, size in ((1 - 2 * slip, 0.03), (1 + 2 * slip, 0.02), (5 - 4 * slip, 0.008)):
            current += size * state.severity * three_phase(multiple * SUPPLY_HZ)
    if label == "eccentricity":  # the air gap varies once a turn
        for hz in (SUPPLY_HZ - take.shaft_hz, SUPPLY_HZ + take.shaft_hz):
            current += 0.01 * state.severity * three_phase(hz)
    if label == "winding_short":  # the phases lose their balance
        current += 0.05 * state.severity * three_phase(SUPPLY_HZ, -1)
        current += 0.01 * state.severity * three_phase(3 * SUPPLY_HZ)
    return np.asarray(10 * (0.4 + 0.6 * state.load) * current + take.hiss(3, 0.05))


MACHINE = Machine(
    faults=("broken_bar", "eccentricity", "winding_short"),
    channels=("current_a", "current_b", "current_c"),
    sample_rate=1024,
    signal=_signal,
    speed=lambda draw, load: SYNCHRONOUS_RPM * (1 - (0.045 + 0.01 * draw) * load),
    # Slip sidebands lie a few hertz from the supply, so they need a long window and fine bands.
    settings={"window": 1024, "bands": 256},
)
