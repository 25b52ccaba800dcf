"""The JSON after `#[metadata]`: TVM's object graph, which holds tensor constants and some attributes."""

from __future__ import annotations

import base64
import json
import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lowering.errors import EqsatError
from lowering.ir import dtypes
from lowering.ir.attrs import Attribute
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array

CONSTANTS = "relay.Constant"
_MAGIC = 0xDD5E40F096B4A13F
_HEADER = struct.Struct("<QQiiiBBH")
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_NULL = {"type_key": ""}


def _decode_array(blob: bytes) -> Array:
    magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack_from(blob)
    family = {value: name for name, value in _TYPE_CODES.items()}[code]
    if magic != _MAGIC or lanes != 1:
        raise ValueError("not a tensor")
    *shape, _ = struct.unpack_from(f"<{rank + 1}q", blob, _HEADER.size)
    dtype = dtypes.numpy_dtype("uint8" if bits == 1 else dtypes.dtype_name(f"{family}{bits}"))
    if min(shape, default=0) < 0:
        raise ValueError("negative size")
    stored = np.frombuffer(blob, dtype, math.prod(shape), _HEADER.size + 8 * (rank + 1)).reshape(shape)
    return stored.astype(bool if bits == 1 else dtype)


def _encode_array(array: Array) -> str:
    name = array.dtype.name
    code, bits = (1, 1) if name == "bool" else (_TYPE_CODES[name.rstrip("0123456789")], 8 * array.itemsize)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return base64.b64encode(
        _HEADER.pack(_MAGIC, 0, 1, 0, array.ndim, code, bits, 1) + sizes + array.tobytes()
    ).decode()


class Metadata:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._constants: dict[int, Constant] = {}

    @contextmanager
    def _entry(self, key: str, index: int) -> Iterator[Any]:
        if self._document is None:
            raise EqsatError(f"meta[{key}][{index}] needs a #[metadata] section, and there is none")
        try:
            root = self._document["nodes"][self._document["root"]]
            yield self._document["nodes"][root["data"][root["keys"].index(key)]]["data"][index]
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
            RecursionError,
            struct.error,
        ):
            raise EqsatError(f"meta[{key}][{index}] is missing from the metadata, or damaged") from None

    def constant(self, index: int) -> Constant:
        if index not in self._constants:
            with self._entry(CONSTANTS, index) as node:
                blob = self._document["b64ndarrays"][int(self._document["nodes"][node]["attrs"]["data"])]
                self._constants[index] = Constant.of(_decode_array(base64.b64decode(blob)))
        return self._constants[index]

    def attributes(self, key: str, index: int, declared: Mapping[str, Attribute]) -> dict[str, Any]:
        """A field is a number or a reference to a node; only its declaration tells which."""
        with self._entry(key, index) as node:
            values = {}
            for name, text in self._document["nodes"][node]["attrs"].items():
                if name in declared:
                    expected = declared[name].expected
                    spelled = expected in ("a string", "a dtype")
                    if "list" in expected:
                        values[name] = self._object(int(text))
                    else:
                        values[name] = text if spelled else json.loads(text)
            return values

    def _object(self, index: int, depth: int = 2) -> Any:
        """No attribute is deeper than a list of pairs, and arrays that share items unfold exponentially."""
        node = self._document["nodes"][index]
        if node["type_key"] == "Array" and depth:
            return tuple(self._object(item, depth - 1) for item in node.get("data", []))
        return json.loads(node["attrs"]["value"]) if node["type_key"] else None

    def excerpt(self, key: str, index: int) -> dict[int, Any]:
        """An entry's node, first, and every node that it may refer to, by their places in the graph.

        Without the object's declaration any number may be a reference, so the places must be kept.
        """
        with self._entry(key, index) as start:
            if start <= 1:
                raise ValueError("the null node and the root are no entries")
            nodes, found, pending = self._document["nodes"], {}, [start]
            while pending:
                place = pending.pop()
                plain = 1 < place < len(nodes) and nodes[place]["type_key"] not in ("Map", CONSTANTS)
                if (plain or place == start) and place not in found:
                    node = found[place] = nodes[place]
                    numbers = [*node.get("data", []), *node.get("attrs", {}).values()]
                    pending += [int(number) for number in numbers if str(number).isdecimal()]
            return found


class MetadataWriter:
    def __init__(self) -> None:
        self._constants: dict[Constant, int] = {}
        self._kept: dict[int, Any] = {}
        self._entries: dict[str, dict[int, int]] = {}

    def constant(self, constant: Constant) -> str:
        return f"meta[{CONSTANTS}][{self._constants.setdefault(constant, len(self._constants))}]"

    def keep(self, key: str, index: int, excerpt: Mapping[int, Any]) -> None:
        self._kept.update(excerpt)
        self._entries.setdefault(key, {})[index] = next(iter(excerpt))

    def section(self) -> str:
        if not self._constants and not self._entries:
            return ""
        nodes = [self._kept.get(place, _NULL) for place in range(max(self._kept, default=1) + 1)]

        def add(type_key: str, **fields: Any) -> int:
            nodes.append({"type_key": type_key, **fields})
            return len(nodes) - 1

        arrays = {
            key: [places.get(i, 0) for i in range(max(places) + 1)] for key, places in self._entries.items()
        }
        if self._constants:
            unplaced = {"device_type_int": "-1", "memory_scope": str(add("runtime.String")), "target": "0"}
            device = add("VirtualDevice", attrs={**unplaced, "virtual_device_id": "-1"})
            fields = {"_checked_type_": "0", "span": "0", "virtual_device_": str(device)}
            arrays[CONSTANTS] = [
                add(CONSTANTS, attrs={**fields, "data": str(i)}) for i in range(len(self._constants))
            ]
        nodes[1] = {
            "type_key": "Map",
            "keys": list(arrays),
            "data": [add("Array", data=a) for a in arrays.values()],
        }
        blobs = [_encode_array(constant.array()) for constant in self._constants]
        document = {"root": 1, "nodes": nodes, "b64ndarrays": blobs, "attrs": {"tvm_version": "0.15.0"}}
        return f"\n#[metadata]\n{json.dumps(document)}\n"
