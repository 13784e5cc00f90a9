"""Reading a table's file, of any kind, a block of rows at a time."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePath

import pyarrow as pa

from bnnrun.data.tables import layout
from bnnrun.data.tables.delimited import text_grids
from bnnrun.data.tables.layout import Reading, data_rows, trimmed_header
from bnnrun.data.tables.table import Table, of_arrays
from bnnrun.errors import UsageError, first_line, some
from bnnrun.files import is_hidden

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNREAD = (".numbers", ".pkl", ".feather", ".xz", ".7z", ".rar", ".tar", ".tgz")
Opener = Callable[[], pa.NativeFile]


def read_blocks(path: Path, reading: Reading) -> Iterator[Table]:
    if not path.exists():
        raise UsageError(f"there is no file {path}.")
    try:
        blocks = _blocks(path, reading)
        if (first := next(blocks, None)) is None:
            raise UsageError(f"{path.name} has no rows of data.")
        yield first
        yield from blocks
    except UnicodeError:
        raise UsageError(
            f"{path.name} is not {reading.encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            f"such as {reading.option}encoding=cp1252 or {reading.option}encoding=utf-16."
        ) from None
    except (OSError, LookupError, zipfile.BadZipFile, zlib.error, RuntimeError, pa.ArrowException) as error:
        raise UsageError(f"cannot read {path.name}: {first_line(error)}") from None


def parquet_files(folder: Path) -> list[Path]:
    """Spark and others keep their own notes in files that start with _ or a dot."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in files if not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)]


def _blocks(path: Path, reading: Reading) -> Iterator[Table]:
    name, opened = _unpacked(path)
    suffix = PurePath(name).suffix.lower()
    if suffix in WORKBOOKS:
        from bnnrun.data.tables.workbooks import sheet_grids

        return data_rows(sheet_grids(name, opened().read(), reading), reading)
    if reading.sheet is not None:
        raise UsageError(f"{reading.option}sheet is for a workbook, and {name} is none. Leave it out.")
    if suffix in UNREAD:
        raise UsageError(f"{name}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    if path.is_dir():
        return _typed(name, _parquet_folder(path))
    if suffix in (".parquet", ".pq"):
        return _typed(name, _parquet(opened if name == path.name else partial(pa.BufferReader, opened().read())))
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _typed(name, _json_lines(name, opened))
    return data_rows(text_grids(name, opened, reading), reading)


def _unpacked(path: Path) -> tuple[str, Opener]:
    """The name that tells the kind of table, and a way to open its bytes."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        return path.stem if suffix in COMPRESSIONS else path.name, partial(
            pa.input_stream, path, COMPRESSIONS.get(suffix)
        )
    with zipfile.ZipFile(path) as archive:
        names = [own.filename for own in archive.infolist() if not own.is_dir()]
        names = [name for name in names if not any(map(is_hidden, name.split("/")))]
        if len(names) != 1:
            raise UsageError(f"{path.name} should hold one table, and holds: {some(names) or 'nothing'}. Unpack it.")
        return PurePath(names[0]).name, partial(pa.BufferReader, archive.read(names[0]))


def _typed(name: str, batches: Iterable[pa.RecordBatch]) -> Iterator[Table]:
    done = 0
    for batch in batches:
        trimmed_header(name, batch.schema.names)
        if len(batch):
            yield of_arrays(name, batch.schema.names, batch.columns, done + 1)
        done += len(batch)


def _parquet(opened: Opener) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(opened()) as file:
        yield from file.iter_batches(layout.CELLS_PER_BLOCK // max(len(file.schema_arrow), 1))


def _parquet_folder(folder: Path) -> Iterator[pa.RecordBatch]:
    import pyarrow.dataset

    if not (files := list(map(str, parquet_files(folder)))) or any(".csv" in file[-8:].lower() for file in files):
        raise UsageError(f"{folder} is a folder, and not one of Parquet files. Name the table's file.")
    parts = partial(pyarrow.dataset.dataset, files, partitioning="hive", partition_base_dir=str(folder))
    # The first file alone would decide the columns and their types.
    schemas = [(first := parts()).schema, *(part.physical_schema for part in first.get_fragments())]
    return parts(schema=pa.unify_schemas(schemas, promote_options="permissive")).to_batches()


def _json_lines(name: str, opened: Opener) -> list[pa.RecordBatch]:
    import pyarrow.json

    try:
        table = pyarrow.json.read_json(opened())
    except pa.ArrowInvalid as error:
        raise UsageError(
            f"{name} should have one JSON object a line, and one type a column ({first_line(error)})."
        ) from None
    # What looks like a time would lose its zone.
    texts = pa.schema(own.with_type(pa.string()) if pa.types.is_timestamp(own.type) else own for own in table.schema)
    if texts != table.schema:
        table = pyarrow.json.read_json(opened(), parse_options=pyarrow.json.ParseOptions(explicit_schema=texts))
    return table.to_batches()
