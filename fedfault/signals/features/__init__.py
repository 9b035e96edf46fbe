"""Feature sets. Each maps windows (count, channels, time) to (count, channels, values)."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fedfault.codec import Array
from fedfault.signals.features import currents, shaft, spectral, statistics, views
from fedfault.signals.plan import FeatureName, Plan

FEATURES: dict[FeatureName, Callable[[Array, Plan, float], Array]] = {
    "raw": lambda windows, plan, shaft_hz: windows,
    "stats": lambda windows, plan, shaft_hz: statistics.six_statistics(windows),
    "fft": lambda windows, plan, shaft_hz: spectral.scaled_magnitudes(windows),
    "spectrum": lambda windows, plan, shaft_hz: spectral.log_band_power(windows, plan.bands),
    "harmonics": shaft.harmonics,
    "orders": shaft.orders,
    "views": views.views,
    "phasors": lambda windows, plan, shaft_hz: currents.phasors(windows, plan),
}


def needs_speed(plan: Plan) -> str | None:
    """The name of a feature set in the plan that needs the shaft speed."""
    needy = ("harmonics", "orders", *(["views"] if plan.speed == "needed" else []))
    return next((name for name in plan.features if name in needy), None)


def extract(windows: Array, plan: Plan, rpm: float | None) -> Array:
    """The plan's feature sets side by side, as float32."""
    parts = [FEATURES[name](windows, plan, (rpm or 0) / 60) for name in plan.features]
    return np.concatenate(parts, axis=2, dtype=np.float32)


def feature_shape(plan: Plan) -> tuple[int, int]:
    """Channels, and values per channel."""
    return len(plan.layout), _width(plan.model_dump_json())


@lru_cache  # every message asks
def _width(plan_json: str) -> int:
    plan = Plan.model_validate_json(plan_json)
    probe = np.arange(plan.window, dtype=np.float64).reshape(1, 1, -1)
    return int(extract(probe, plan, rpm=1500).shape[2])


def columns_of(plan: Plan, features: list[FeatureName]) -> Array | None:
    """Where these feature sets lie among the plan's values; None if they are all of them."""
    if features == plan.features:
        return None
    ends = np.cumsum([feature_shape(plan.reading([name]))[1] for name in plan.features])
    parts = dict(zip(plan.features, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return np.concatenate([parts[name] for name in features])
