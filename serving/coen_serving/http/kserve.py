"""The Open Inference Protocol's messages, with Triton's extension for binary tensors."""

import base64
import json
import math
import struct
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from coen.errors import InvalidInputError, TooLargeError
from coen_client import wire
from coen_serving.http.bodies import MAX_FILES

OUTPUTS = {"label": "BYTES", "confidence": "FP32", "unknown": "BOOL"}
REQUEST_SCHEMA = {
    "type": "object",
    "examples": [{"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [""]}]}],
}
_LENGTH = struct.Struct("<I")


class _Input(BaseModel):
    name: str
    datatype: Literal["BYTES"]
    shape: list[NonNegativeInt] = Field(max_length=8)
    parameters: dict[str, Any] = {}
    data: list[str] | list[list[str]] | None = None


class _Output(BaseModel):
    name: Literal["label", "confidence", "unknown"]
    parameters: dict[str, Any] = {}


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: tuple[_Input]
    outputs: list[_Output] | None = Field(default=None, max_length=len(OUTPUTS))

    def images(self, binary: memoryview) -> list[memoryview]:
        (tensor,) = self.inputs
        if (count := math.prod(tensor.shape)) > MAX_FILES:
            raise TooLargeError(f"Send at most {MAX_FILES:,} images a request.")
        if any("classification" in output.parameters for output in self.outputs or ()):
            raise InvalidInputError("There is no classification extension. Ask for `label`.")
        declared = tensor.parameters.get("binary_data_size")
        if tensor.data is not None and (declared is not None or binary):
            raise InvalidInputError("The input has both `data` and binary data. Send one of them.")
        if tensor.data is None and declared != len(binary):
            raise InvalidInputError(
                f"The input needs `data`, or a `binary_data_size` of the {len(binary):,} bytes "
                "that follow Inference-Header-Content-Length."
            )
        images = _split(binary, count) if tensor.data is None else _from_base64(tensor.data)
        if len(images) != count:
            raise InvalidInputError(f"The shape says {count} images, but the data does not.")
        return images

    def reply(self, model: str, answer: wire.Classification) -> tuple[bytes, bytes]:
        """The JSON, and the binary tensors that follow it."""
        outputs, binary = [], b""
        for output in self.outputs or [_Output.model_validate({"name": name}) for name in OUTPUTS]:
            values = [getattr(result, output.name) for result in answer.results]
            datatype = OUTPUTS[output.name]
            tensor = {"name": output.name, "datatype": datatype, "shape": [len(values)]}
            if output.parameters.get("binary_data", self.parameters.get("binary_data_output")):
                binary += (packed := _pack(values, datatype))
                outputs.append({**tensor, "parameters": {"binary_data_size": len(packed)}})
            else:
                outputs.append({**tensor, "data": values})
        header = {
            "model_name": model,
            "model_version": str(answer.version),
            "parameters": {"stale": answer.stale},
            "outputs": outputs,
        }
        return json.dumps(header if self.id is None else {"id": self.id, **header}).encode(), binary


def _from_base64(data: list[str] | list[list[str]]) -> list[memoryview]:
    texts = [text for row in data for text in ([row] if isinstance(row, str) else row)]
    try:
        return [memoryview(base64.b64decode(text)) for text in texts]
    except ValueError:
        raise InvalidInputError("In JSON, each image must be its file's bytes in base64.") from None


def _split(binary: memoryview, count: int) -> list[memoryview]:
    """Splits a BYTES tensor, in which each element is its length and then its bytes."""
    images: list[memoryview] = []
    while len(binary) >= _LENGTH.size and len(images) <= count:
        end = _LENGTH.size + _LENGTH.unpack_from(binary)[0]
        if end > len(binary):
            raise InvalidInputError("The binary tensor is cut short.")
        images.append(binary[_LENGTH.size : end])
        binary = binary[end:]
    if binary and len(images) <= count:
        raise InvalidInputError("The binary tensor is cut short.")
    return images


def _pack(values: list[Any], datatype: str) -> bytes:
    if datatype == "BYTES":
        return b"".join(_LENGTH.pack(len(data)) + data for data in map(str.encode, values))
    return np.array(values, "<f4" if datatype == "FP32" else "?").tobytes()
