"""Synthetic machines, from physics. They serve the demo and the tests, never a benchmark."""

from fedfault.signals.synthetic import bearing, discharge, gearbox, motor
from fedfault.signals.synthetic.physics import Machine

MACHINES: dict[str, Machine] = {
    "bearing": bearing.MACHINE,
    "gearbox": gearbox.MACHINE,
    "motor": motor.MACHINE,
    "discharge": discharge.MACHINE,
}
