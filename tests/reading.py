"""Read a whole input at once, for tests."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.readers import ReadOptions, read_batches


def read(path, options=None, *, columns=None, **settings):
    batches = list(read_batches(path, options or ReadOptions(**settings), columns=columns))

    def joined(name):
        parts = [getattr(batch, name) for batch in batches]
        return None if parts[0] is None else np.concatenate(parts).tolist()

    return SimpleNamespace(
        x=np.concatenate([batch.x for batch in batches]).astype(np.float32),  # as it is stored
        names=batches[0].names,
        recipe=batches[0].recipe,
        kept=pd.concat([kept_frame(batch) for batch in batches], ignore_index=True),
        n_batches=len(batches),
        **{name: joined(name) for name in ("labels", "domains", "dropped", "rows")},
    )


def kept_frame(batch):
    return batch.kept.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def write(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_rows(found, expected):
    np.testing.assert_array_equal(found.x, np.array(expected, dtype=np.float32), strict=True)
