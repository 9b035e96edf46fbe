"""Typed payloads and their one encoding, for messages and for files.

A payload is a safetensors document: a JSON header under the key `header`, and one tensor for
each array that the header refers to. Nothing in it is executable.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)
from safetensors import SafetensorError


def _stash(array: NDArray[Any], info: SerializationInfo) -> str:
    tensors: Any = info.context
    key = str(len(tensors))
    tensors[key] = np.asarray(array, order="C")
    return key


def _fetch(value: object, info: ValidationInfo) -> NDArray[Any]:
    if isinstance(value, str) and info.context:
        value = info.context.get(value)
    if not isinstance(value, np.ndarray):
        raise ValueError("expected an array")
    return value


Array = Annotated[NDArray[Any], PlainValidator(_fetch), PlainSerializer(_stash, when_used="json")]


class Payload(BaseModel):
    """An immutable record of plain values and arrays."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    def to_bytes(self) -> bytes:
        tensors: dict[str, Array] = {}
        header = self.model_dump_json(context=tensors)
        tensors["header"] = np.frombuffer(header.encode(), np.uint8)
        return safetensors.numpy.save(tensors)

    def to_array(self) -> Array:
        """For a place that holds only arrays."""
        return np.frombuffer(self.to_bytes(), np.uint8)

    @classmethod
    def from_array(cls, data: Array) -> Self:
        return cls.from_bytes(data.tobytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Decode `data`; raises ValueError if it is not a payload of this type."""
        try:
            tensors = safetensors.numpy.load(data)
            header = tensors["header"].tobytes()
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"not a {cls.__name__}: {error}") from error
        return cls.model_validate_json(header, context=tensors)


class Sums(Payload):
    """A payload whose fields all add up across sites."""

    def __add__(self, other: Self) -> Self:
        return self._combine(other, operator.add)

    def __sub__(self, other: Self) -> Self:
        return self._combine(other, operator.sub)

    def _combine(self, other: Self, operation: Callable[[Any, Any], Any]) -> Self:
        return type(self)(**{name: operation(value, getattr(other, name)) for name, value in self})

    @classmethod
    def total(cls, parts: list[Self]) -> Self:
        return sum(parts[1:], parts[0])
