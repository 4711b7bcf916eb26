"""An explicit map on disk: a (rows, features) Zarr array that tasks fill one chunk at a time."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
import zarr

from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location

_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class TileStore:
    """Tiles are addressed by their place in the chunk grid, so no two tasks share a chunk."""

    location: Location
    array: zarr.Array

    @classmethod
    def reopen(cls, location: Location, fingerprint: str) -> TileStore | None:
        """The map at ``location``, finished or not, if it was made from this data and settings."""
        header = fmt.read_header(location)
        if header is None or header.get("fingerprint") != fingerprint:
            return None
        place = fmt.open_generation(location, "map")[1] / "features"
        if not (place / "zarr.json").holds_json():
            return None
        return cls(place, fmt.open_array(place, writable=True))

    @classmethod
    def create(
        cls, location: Location, fingerprint: str, shape: tuple[int, int], tile: tuple[int, int]
    ) -> TileStore:
        """An empty map, in place of any other map at ``location``."""
        fmt.claim(location, "map")
        generation = fmt.start_generation(location)
        place = location / generation / "features"
        array = fmt.create_array(place, shape, tile, np.float32)
        fmt.finish_generation(location, "map", generation, fingerprint=fingerprint)
        return cls(place, array)

    def rows(self, i: int) -> slice:
        return self._range(0, i)

    def features(self, j: int) -> slice:
        return self._range(1, j)

    def has(self, i: int, j: int) -> bool:
        """Whether the chunk is there at its full length. `read` checks its content."""
        filesystem, path = self._chunk(i, j).filesystem()
        with self.location.errors("read"):
            try:
                return bool(filesystem.size(path) == self._chunk_bytes)
            except FileNotFoundError:
                return False

    def write(self, i: int, j: int, tile: np.ndarray) -> None:
        with self.location.errors("write"):
            array = self.array.with_config({"write_empty_chunks": True})
            rows, features = self.rows(i), self.features(j)
            if tile.shape != self.array.chunks:
                self._chunk(i, j).remove()  # Zarr may read an edge chunk first, and fail on damage
            array[rows, features] = np.ascontiguousarray(tile)

    def read(self, i: int, j: int) -> np.ndarray | None:
        """The tile, or None if its chunk is missing or damaged.

        The bytes are used where they lie: reading through Zarr copies them twice more, and cannot
        tell a missing chunk from the fill value.
        """
        content = self._chunk(i, j).read_bytes()
        if content is None or len(content) != self._chunk_bytes:
            return None
        body = np.frombuffer(content, dtype=np.uint8)[:-_CHECKSUM_BYTES]
        if google_crc32c.value(body) != int.from_bytes(content[-_CHECKSUM_BYTES:], "little"):
            return None
        rows, features = self.rows(i), self.features(j)
        chunk = body.view("<f4").reshape(self.array.chunks)
        return chunk[: rows.stop - rows.start, : features.stop - features.start]

    def remove_partial_files(self) -> None:
        """Delete what killed writers left. Call it only while no task writes."""
        if self.location.is_local:
            for path in Path(self.location.url).rglob("*.partial"):
                path.unlink(missing_ok=True)

    @property
    def _chunk_bytes(self) -> int:
        return 4 * self.array.chunks[0] * self.array.chunks[1] + _CHECKSUM_BYTES

    def _chunk(self, i: int, j: int) -> Location:
        return self.location / f"c/{i}/{j}"

    def _range(self, axis: int, number: int) -> slice:
        size = self.array.chunks[axis]
        return slice(number * size, min((number + 1) * size, self.array.shape[axis]))
