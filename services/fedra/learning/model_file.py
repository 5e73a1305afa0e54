"""The model file: safetensors that hold the weights, a description, their digest and a signature."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError

from fedra.data.schema import SCHEMA_VERSION
from fedra.errors import ModelError, explain
from fedra.files import write_atomically
from fedra.learning.model import Model
from fedra.learning.plan import Plan

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 256 << 20
_PARTS = {"format", "description", "weights", "sha256", "signature"}


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    plan: Plan
    threshold: float = Field(ge=0, le=1)
    metrics: dict[str, float]
    version: int
    lineage: dict[str, str | int]


@dataclass(frozen=True)
class ModelFile:
    """An intact model. Whether its signer is to be trusted is a question for `fedra.trust.signing`."""

    model: Model
    digest: bytes
    signature: bytes
    """Over the digest. Empty if nobody signed."""


def dump(model: Model, sign: Callable[[bytes], bytes] | None = None) -> bytes:
    description = _Description(
        plan=model.plan,
        threshold=model.threshold,
        metrics=dict(model.metrics),
        version=model.version,
        lineage=dict(model.lineage),
    )
    parts = {
        "format": str(FORMAT_VERSION).encode(),
        "description": description.model_dump_json().encode(),
        "weights": model.plan.network.dump(model.weights),
    }
    digest = _digest(parts)
    parts |= {"sha256": digest, "signature": sign(digest) if sign else b""}
    return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})


def parse(content: bytes) -> ModelFile:
    """Check, in this order, the container, the format version, the digest, the description, the weights."""
    try:
        parts = {name: bytes(tensor["data"]) for name, tensor in safetensors.deserialize(content)}
    except SafetensorError as error:
        raise ModelError("it is cut short, damaged or not a Fedra model") from error
    if "format" in parts and parts["format"] != str(FORMAT_VERSION).encode():
        found = parts["format"][:8].decode(errors="replace")
        raise ModelError(f"it has format {found}, and this Fedra reads format {FORMAT_VERSION}: upgrade")
    if parts.keys() != _PARTS:
        raise ModelError("it is damaged or not a Fedra model")
    if _digest(parts) != parts["sha256"]:
        raise ModelError("its content does not match its digest: it was damaged or altered")
    try:
        about = _Description.model_validate_json(parts["description"])
    except ValidationError as error:
        raise ModelError(f"its description is invalid: {explain(error)}") from error
    if about.plan.schema_version > SCHEMA_VERSION:
        raise ModelError(f"it needs field schema {about.plan.schema_version}, not {SCHEMA_VERSION}: upgrade")
    weights = about.plan.network.load(parts["weights"])
    model = Model(about.plan, weights, about.threshold, about.metrics, about.version, about.lineage)
    return ModelFile(model, parts["sha256"], parts["signature"])


def read(path: Path) -> ModelFile:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is larger than {MAX_MODEL_BYTES >> 20} MiB")
        return parse(path.read_bytes())
    except ModelError as error:
        raise ModelError(f"cannot use the model {path}: {error}") from error


def write(path: Path, model: Model) -> None:
    write_atomically(path, dump(model))


def _digest(parts: dict[str, bytes]) -> bytes:
    digests = (hashlib.sha256(parts[name]).digest() for name in ("format", "description", "weights"))
    return hashlib.sha256(b"".join(digests)).digest()
