"""Writes each table of the data set as one ARFF file, for Weka."""

import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from sottovoce.errors import ConflictError
from sottovoce.storage import arff
from sottovoce.system.files import write_file_atomically
from sottovoce_study.dataset import columnar
from sottovoce_study.dataset.partitions import PLACEHOLDER_HOME


def export_table(directory: Path) -> None:
    """Writes NAME.arff beside the `directory` NAME.parquet. It reads one file at a time, in two passes."""
    paths = sorted(
        path for path in directory.glob("home=*/month=*/*.parquet") if _get_home_id(path) != PLACEHOLDER_HOME
    )
    schemas = [pyarrow.parquet.read_schema(path) for path in paths]
    if any(schema.names != schemas[0].names for schema in schemas):
        raise ConflictError(f"{directory}: its files have different columns, so they cannot form one ARFF file")
    nominal_values = {field.name: set[str]() for field in schemas[0] if field.type == pa.string()}
    for path in paths:
        table = columnar.read_parquet(path, list(nominal_values))
        for name, values in nominal_values.items():
            values.update(table[name].drop_null().unique().to_pylist())
    nominal_values["home"] = set(map(_get_home_id, paths))
    columns = [name for name in schemas[0].names if name not in ("utc_day", "label")] + ["home"]
    columns += ["label"] * ("label" in nominal_values)  # Weka takes the last column for the class
    attributes = "".join(_format_attribute(name, nominal_values.get(name)) for name in columns)
    prefix, _, suffix = directory.stem.rpartition("-")
    is_features = prefix not in ("", "rescored")
    metadata = {"table": "features", "set": prefix, "source": suffix} if is_features else {"table": prefix or suffix}
    header = arff.format_header(directory.stem if prefix else "dataset", metadata, attributes)
    write_file_atomically(directory.with_suffix(".arff"), _format_chunks(header, paths, columns))


def _get_home_id(path: Path) -> str:
    return path.parents[1].name.removeprefix("home=")


def _format_attribute(name: str, nominal_values: set[str] | None) -> str:
    if nominal_values is None:
        return arff.format_numeric_attributes([name])
    return arff.format_nominal_attribute(name, sorted(nominal_values) or ["none"])


def _format_chunks(header: bytes, paths: list[Path], columns: list[str]) -> Iterator[bytes]:
    """ARFF has no date type that all its readers know, so `local_time` is in seconds, as `time` is."""
    yield header
    for path in paths:
        table = columnar.read_parquet(path)
        table = table.append_column("home", pa.repeat(_get_home_id(path), len(table))).select(columns)
        if "local_time" in columns:
            seconds = pyarrow.compute.divide(table["local_time"].cast(pa.int64()), 1000.0)
            table = table.set_column(columns.index("local_time"), "local_time", seconds)
        buffer = io.BytesIO()
        pyarrow.csv.write_csv(table, buffer, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
        yield buffer.getvalue().replace(b",,", b",?,").replace(b",,", b",?,").replace(b",\n", b",?\n")
