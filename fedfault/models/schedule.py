"""The settings of local training."""

from typing import Literal

from pydantic import Field

from fedfault.codec import Payload


class Schedule(Payload):
    local_epochs: int = Field(2, ge=1)
    min_local_epochs: int | None = Field(None, ge=1)
    max_local_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(32, ge=1)
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = Field(0.05, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    max_gradient_norm: float = Field(5.0, gt=0)  # one odd batch must not throw a site's model far
    device: Literal["auto", "cpu", "cuda"] = "auto"
