"""Reads ARFF files into Arrow tables, reads and writes Parquet, and queries both with DuckDB."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sottovoce.errors import CorruptDataError
from sottovoce.storage import arff
from sottovoce.storage.data_directory import get_file_day
from sottovoce.system.files import write_file_atomically

Database = duckdb.DuckDBPyConnection
_INTEGER_COLUMNS = "segment", "clip", "utc_offset_s"
_REQUIRED_COLUMNS = {"segment", "time", "utc_offset_s", "duration_s", "start", "end"}
_MAX_NARROW_COLUMNS = 80


class CorruptDatasetError(CorruptDataError):
    """A file of the data set is missing or corrupt. Each one can be rebuilt from the homes' tables."""


def connect_database() -> Database:
    """Returns an in-memory database that writes no temporary file and downloads no extension."""
    database = duckdb.connect(config={"temp_directory": "", "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    return database


def create_table(database: Database, name: str, table: pa.Table) -> None:
    database.execute(f"DROP TABLE IF EXISTS {name}").from_arrow(table).create(name)


def run_query(database: Database, sql: str, **tables: pa.Table) -> pa.Table:
    """Runs `sql`, which may refer to each of `tables` by its keyword."""
    for name, table in tables.items():
        database.register(name, table)
    result = database.sql(sql).to_arrow_table()
    for name in tables:
        database.unregister(name)
    return result


def get_nominal_values(header: arff.Header) -> dict[str, list[str]]:
    """Returns the allowed values of each nominal attribute."""
    attributes = re.findall(r"^@attribute (\S+) \{(.*)\}$", header.raw.decode(), re.MULTILINE)
    return {name: values.split(",") for name, values in attributes}


def read_arff_files(
    paths: Iterable[Path], number_type: pa.DataType | None = None
) -> list[tuple[arff.Header, pa.Table]]:
    """Returns the valid rows of `paths`, as one table for each distinct header.

    Numeric attributes get `number_type`, by default float64. The added column `utc_day` is the day of the row's file.
    """
    bodies_by_header = defaultdict[bytes, dict[Path, bytes]](dict)
    for path in paths:
        with path.open("rb") as file:
            header_bytes = arff.read_header_bytes(file)
            bodies_by_header[header_bytes][path] = file.read()
    tables = []
    for header_bytes, bodies in bodies_by_header.items():
        header, _ = arff.parse_table(next(iter(bodies)), header_bytes)
        if header:
            try:
                table = _parse_rows(header, bodies, number_type)
            except pa.ArrowInvalid:  # validating each row takes five times as long, so only corrupt files pay for it
                valid = {
                    path: b"".join(arff.parse_table(path, header_bytes + body)[1]) for path, body in bodies.items()
                }
                table = _parse_rows(header, valid, number_type)
            tables.append((header, table))
    return tables


def _parse_rows(header: arff.Header, bodies: dict[Path, bytes], number_type: pa.DataType | None) -> pa.Table:
    """Raises ArrowInvalid unless every line of `bodies` is a valid row."""
    nominal_values = get_nominal_values(header)
    text = b"".join(bodies.values())
    types = {
        name: pa.string() if name in nominal_values else number_type or pa.float64() for name in header.column_names
    }
    integer_columns = [name for name in _INTEGER_COLUMNS if name in types]
    types |= dict.fromkeys(integer_columns, pa.float64())
    table = pa.schema(types).empty_table()
    if text:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=header.column_names, block_size=1 << 26, use_threads=False),
            pyarrow.csv.ParseOptions(quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[arff.MISSING], strings_can_be_null=True),
        )
    row_counts = [body.count(b"\n") for body in bodies.values()]
    is_truncated = sum(row_counts) != len(table) or any(body[-1:] not in b"\n" for body in bodies.values())
    has_unknown_value = any(
        {*pc.unique(table[name]).to_pylist()} - {None, *values} for name, values in nominal_values.items()
    )
    lacks_required_value = any(table[name].null_count for name in _REQUIRED_COLUMNS.intersection(types))
    if is_truncated or has_unknown_value or lacks_required_value:
        raise pa.ArrowInvalid("a row is corrupt")
    for name in integer_columns:
        table = table.set_column(header.column_names.index(name), name, table[name].cast(pa.int64(), safe=False))
    days = np.array([get_file_day(path) for path in bodies], "datetime64[D]")
    return table.append_column("utc_day", pa.array(np.repeat(days, row_counts)))


def concatenate_tables(tables: Iterable[pa.Table], schema: pa.Schema | None = None) -> pa.Table:
    """A column that some of `tables` lack is null there. The columns of `schema` are always present, and first."""
    empty = [schema.empty_table()] if schema else []
    return pa.concat_tables([*empty, *tables], promote_options="permissive")


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        return pyarrow.parquet.ParquetFile(path).read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise CorruptDatasetError(f"{path}: missing or corrupt; run `sottovoce lab collect --rebuild`") from error


def write_parquet(path: Path, table: pa.Table) -> None:
    """Wide tables get no dictionaries or statistics, which would take most of the time and save nothing."""
    sink = pa.BufferOutputStream()
    is_narrow = table.num_columns < _MAX_NARROW_COLUMNS
    pyarrow.parquet.write_table(table, sink, compression="zstd", use_dictionary=is_narrow, write_statistics=is_narrow)
    write_file_atomically(path, [sink.getvalue()])
