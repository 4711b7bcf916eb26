"""Finding the chunks that were never written into the shards of another program's Zarr array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync

_ABSENT = 2**64 - 1  # in a shard's index


def count_unwritten_chunks(array: zarr.Array) -> int:
    """Of a sharded array. Zarr's own count takes every shard that exists for a full one."""
    return sum(count for _, count in incomplete_shards(array))


def incomplete_shards(array: zarr.Array) -> Iterator[tuple[str, int]]:
    """The key of each shard that lacks chunks, and how many it lacks."""
    shards, chunks = np.array(array.shards), np.array(array.chunks)
    metadata: Any = array.metadata.to_dict()
    settings = metadata["codecs"][0]["configuration"]
    size = 16 * int(np.prod(shards // chunks))
    checksum = 4 * (len(settings["index_codecs"]) - 1)
    at_start = settings.get("index_location") == "start"
    index_bytes = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size + checksum)
    for place in np.ndindex(*-(-np.array(array.shape) // shards)):
        key = array.metadata.encode_chunk_key(place)
        offsets = np.full(shards // chunks, _ABSENT, dtype="<u8")
        if (index := sync((array.store_path / key).get(byte_range=index_bytes))) is not None:
            offsets = np.frombuffer(index.to_bytes()[:size], "<u8")[::2].reshape(shards // chunks)
        within = -((np.array(place) * shards - array.shape) // chunks)
        if count := int((offsets[tuple(map(slice, within))] == _ABSENT).sum()):
            yield key, count
