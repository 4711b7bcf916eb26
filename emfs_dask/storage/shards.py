"""Finding the chunks that were never written into the shards of another program's Zarr array."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync

_ABSENT = 2**64 - 1  # in a shard's index


def count_unwritten_chunks(array: zarr.Array) -> int:
    """Of a sharded array. Zarr's own count takes every shard that exists for a full one."""
    shards, chunks = np.array(array.shards), np.array(array.chunks)
    metadata: Any = array.metadata.to_dict()
    settings = metadata["codecs"][0]["configuration"]
    size = 16 * int(np.prod(shards // chunks))
    checksum = 4 * (len(settings["index_codecs"]) - 1)
    at_start = settings.get("index_location") == "start"
    index_bytes = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size + checksum)
    n_written = 0
    for place in np.ndindex(*-(-np.array(array.shape) // shards)):
        shard = array.store_path / array.metadata.encode_chunk_key(place)
        if (index := sync(shard.get(byte_range=index_bytes))) is not None:
            offsets = np.frombuffer(index.to_bytes()[:size], "<u8")[::2].reshape(shards // chunks)
            within = -((np.array(place) * shards - array.shape) // chunks)
            n_written += int((offsets[tuple(map(slice, within))] != _ABSENT).sum())
    return int(np.prod(-(-np.array(array.shape) // chunks))) - n_written
