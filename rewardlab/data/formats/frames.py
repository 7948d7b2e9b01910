"""Records from objects in memory, and from Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.data.formats.dialects import ROLES
from rewardlab.data.formats.records import Record, as_record_at, refuse_repeats
from rewardlab.errors import InputError
from rewardlab.files import limits
from rewardlab.files.reading import read_bytes


def object_records(data: Any) -> list[Record]:
    """Of a DataFrame, a Hugging Face `Dataset`, or a list of mappings."""
    if isinstance(data, pd.DataFrame):
        return frame_records(data)
    is_arrow = hasattr(data, "to_list")
    rows = enumerate(data.to_list() if is_arrow else data)
    return [as_record_at(f"row {i}", _plain(row, f"row {i}", nulls=not is_arrow)) for i, row in rows]


def frame_records(frame: pd.DataFrame) -> list[Record]:
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    refuse_repeats([str(name) for name in frame.columns], "The DataFrame")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [_record(f"DataFrame row {number}", row) for number, row in enumerate(rows)]


def _record(place: str, row: Mapping[Any, Any]) -> Record:
    return Record(place, {str(name): _plain(value, place) for name, value in row.items()})


def _plain(value: Any, place: str, depth: int = 1, nulls: bool = False) -> Any:
    """pandas holds lists as arrays. Arrow may hold text as bytes, and gives absent keys as nulls."""
    if depth > limits.MAX_DEPTH:
        raise limits.too_deep(place)
    if isinstance(value, np.ndarray | list | tuple):
        are_pairs = len(value) and all(type(item) is tuple and len(item) == 2 for item in value)
        if are_pairs and len(dict(value)) == len(value) and value[0][0] not in ROLES:
            return _plain(dict(value), place, depth, nulls)  # a map, as pandas holds it
        return [_plain(item, place, depth + 1, nulls) for item in value]
    if isinstance(value, Mapping):
        kept = (item for item in value.items() if nulls or item[1] is not None or item[0] == "response")
        return {str(_plain(key, place)): _plain(item, place, depth + 1, nulls) for key, item in kept}
    if isinstance(value, bytes):
        return value.decode(errors="replace") if b"\0" not in value else "<file>"
    if hasattr(value, "model_dump"):  # a message of an SDK, or of LangChain
        return _plain(value.model_dump(), place, depth + 1)
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else str(value)


def parquet_records(path: Path) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = pa.BufferReader(read_bytes(path))
    try:
        file = pq.ParquetFile(content)
        size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        limits.check_unpacked(size, path)
        # That size counts a dictionary's entries once. No cell is larger, so such batches fit in memory.
        batches = max(1, min(4096, 2**28 // max(size, 1)))
        unpacked = 0
        for batch in file.iter_batches(batches):
            limits.check_unpacked(unpacked := unpacked + batch.nbytes, path)
        rows = file.read().to_pylist(maps_as_pydicts="strict")
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Write it again.") from None
    return [_record(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]
