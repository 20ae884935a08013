"""A stage's result in a form that can be stored as JSON, given to later stages again, and compared between machines."""

import base64
import io
import json
import re
import zlib

import h5py
import numpy as np

# BLAS and vectorized functions round differently from one processor to the next.
TOLERANCE = 1e-9
_FLOAT = re.compile(r"(-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]\d+))")


def stored_result(receipt):
    blobs = {}
    for name, blob in receipt.blobs.items():
        blobs[name] = {"data": base64.b64encode(zlib.compress(b"".join(blob.stream()), 9)).decode()}
        if blob.url.endswith(".arrays"):
            blobs[name] |= {"dtype": blob.dtype, "shape": [blob.rows if blob.size else 0, *blob.row_shape]}
    return {"facts": receipt.facts, "blobs": blobs}


def write_result(sink, result):
    """Acts as the stage that gave this result."""
    for name, blob in result["blobs"].items():
        if "dtype" in blob:
            sink.array(name, _array(blob))
        else:
            sink.part(name, _bytes(blob))
    return result["facts"]


def differences(first, second):
    """The facts and files in which two results differ."""
    one, other = _as_texts(first), _as_texts(second)
    return sorted(name for name in one.keys() | other.keys() if not _agree(one.get(name, ""), other.get(name, "")))


def _bytes(blob):
    return zlib.decompress(base64.b64decode(blob["data"]))


def _array(blob):
    return np.frombuffer(_bytes(blob), blob["dtype"]).reshape(blob["shape"])


def _as_texts(result):
    texts = {f"the fact `{name}`": json.dumps(value, sort_keys=True) for name, value in result["facts"].items()}
    for name, blob in result["blobs"].items():
        if "dtype" in blob:
            texts[f"the array `{name}`"] = _array_text(_array(blob))
        else:
            texts[f"the part `{name}`"] = _part_text(name, _bytes(blob))
    return texts


def _array_text(array):
    return f"{array.dtype} {array.shape} {array.tolist()}"


def _part_text(name, data):
    if name == "json":
        return data.decode()
    if name != "h5":
        return f"bytes {data.hex()}"
    # By value, since the bytes of an HDF5 file may depend on the library's version.
    with h5py.File(io.BytesIO(data)) as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        values = [_array_text(np.asarray(node[()])) if isinstance(node, h5py.Dataset) else "" for node in nodes]
        return str([(node.name, dict(node.attrs), value) for node, value in zip(nodes, values, strict=True)])


def _agree(one, other):
    """Equal text, but for the rounding of its floating-point numbers."""
    first, second = _FLOAT.split(one), _FLOAT.split(other)
    if first[::2] != second[::2]:
        return False
    return np.allclose(np.array(first[1::2], float), np.array(second[1::2], float), rtol=TOLERANCE, atol=TOLERANCE)
