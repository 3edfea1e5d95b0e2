"""Save fits to netCDF and load them again, without pickle.

A fit describes itself as a `Record`: arrays, settings and child records. Each record becomes one group of the file.
"""

import hashlib
import importlib
import importlib.metadata
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.drafts import replacing
from bayesgem.errors import InputError

FORMAT_VERSION = 2
# The file ends with this mark and a checksum of the netCDF content before it. netCDF readers ignore both.
_SEAL = b"bayesgem-sha256:"
_CODECS = {"gem": ".gem.saving", "dbn": ".dbn.saving", "dbn_ensemble": ".dbn.saving"}
_LIBRARIES = ("bayesgem", "jax", "numba", "numpy", "numpyro", "pandas", "scipy", "xarray")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}


@dataclass(frozen=True, eq=False)
class Record:
    """One part of a saved fit.

    Attributes
    ----------
    kind : str
        What the record describes.
    arrays : dict of str to ndarray
        Numbers, booleans, date-times, durations or text, of any shape.
    settings : dict
        Anything that `json` can write; `to_json` prepares tuples, durations and the like.
    children : dict of str to Record
    version : int
        The format of the file that it was read from.
    """

    kind: str
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    children: dict[str, Record] = field(default_factory=dict)
    version: int = FORMAT_VERSION


def write(path: str | os.PathLike[str], record: Record) -> None:
    """Write a record to a netCDF file. An earlier file at `path` stays whole until the new one is complete."""
    with replacing(path, to_bytes(record)):
        pass


def to_bytes(record: Record) -> bytes:
    """Return the content of a record's file. HDF5 can crash the process when a write fails, so it writes to memory."""
    import xarray as xr

    groups = dict(_to_groups(record, "/"))
    groups["/"].attrs |= {
        "format": "bayesgem",
        "format_version": FORMAT_VERSION,
        "library_versions": json.dumps(_library_versions()),
    }
    content = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf")
    return bytes(content) + _SEAL + hashlib.sha256(content).digest()


def read(path: str | os.PathLike[str]) -> Record:
    """Read the record that `write` wrote, and verify it."""
    import h5py
    import xarray as xr

    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Give the path of a fit written by save() or --out.")
    try:
        # The checksum comes first, because HDF5 can loop forever on damaged bytes.
        content, seal, checksum = path.read_bytes().rpartition(_SEAL)
        if seal and checksum != hashlib.sha256(content).digest():
            raise ValueError("its checksum does not match")
        with h5py.File(path, "r") as file:
            _check_format(path, dict(file.attrs))
        if not seal:
            raise ValueError("its checksum is missing")
        with xr.open_datatree(path, engine="h5netcdf", decode_cf=False) as tree:
            return _from_group(tree, int(tree.attrs["format_version"]))
    except InputError, MemoryError, PermissionError:
        raise
    except Exception as error:  # HDF5 and the layers above it raise nearly every type on damaged bytes.
        raise InputError(
            f"{path} is damaged, or is not a fit saved by bayesgem ({error}). Restore it from a copy, or fit again."
        ) from error


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    """Load a fit or an ensemble that ``save()`` wrote.

    Parameters
    ----------
    path
        The netCDF file. Loading runs no code from it.
    **options
        Functions of your own that the fit used, such as ``summary=``: a file cannot hold code.

    Returns
    -------
    GEMFit, DBNFit or DBNEnsemble

    Raises
    ------
    InputError
        If the file is missing, damaged, or from a newer format.

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> bg.fit_gem(log, parents={"D": {"A": 15}}).save("fit.nc")
    >>> bg.load("fit.nc").edges["cause"].tolist()
    ['A']
    """
    record = read(path)
    if record.kind not in _CODECS:
        raise InputError(f"{path} holds a {record.kind!r}, which this bayesgem cannot load. Upgrade bayesgem.")
    return codec(record.kind).from_record(record, **options)


def codec(kind: str) -> Any:
    """Return the module whose `to_record` and `from_record` describe a kind of result."""
    return importlib.import_module(_CODECS[kind], __package__)


def to_json(value: Any) -> Any:
    """Return a value, such as a state or a window, in a form that `json` writes and `from_json` restores."""
    if isinstance(value, pd.Timedelta | np.timedelta64):
        return {"duration": str(pd.Timedelta(value))}
    if isinstance(value, np.generic):
        return to_json(value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {"mapping": [[to_json(key), to_json(item)] for key, item in value.items()]}
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {name: [to_json(item) for item in value]}
    raise InputError(f"Cannot save {value!r}. Use states made of text, numbers, tuples and frozensets.")


def from_json(value: Any) -> Any:
    """Invert `to_json`."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    return (_COLLECTIONS | {"mapping": dict, "duration": pd.Timedelta})[name](from_json(content))


def frame_to_record(frame: pd.DataFrame) -> Record:
    """Describe a table's columns, without its index. Cells of object columns go through `to_json`."""
    arrays, cells = {}, {}
    for name, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            arrays[name] = column.to_numpy()
        else:
            cells[name] = [None if cell is pd.NA else to_json(cell) for cell in column]
    return Record(
        "table", arrays, {"dtypes": {name: str(dtype) for name, dtype in frame.dtypes.items()}, "cells": cells}
    )


def frame_from_record(record: Record) -> pd.DataFrame:
    """Invert `frame_to_record`."""
    columns = record.arrays | {name: from_json(cells) for name, cells in record.settings["cells"].items()}
    dtypes = record.settings["dtypes"]
    return pd.DataFrame({name: pd.Series(columns[name], dtype=dtype) for name, dtype in dtypes.items()})


def _check_format(path: Path, attributes: Mapping[str, Any]) -> None:
    if attributes.get("format") != "bayesgem":
        raise InputError(f"{path} is a netCDF file, but not a fit saved by bayesgem.")
    if (version := np.asarray(attributes["format_version"]).item()) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than the version {FORMAT_VERSION} "
            "that this bayesgem reads. Upgrade bayesgem."
        )


def _to_groups(record: Record, path: str) -> Iterator[tuple[str, Any]]:
    """Yield a dataset per record. Names go in one JSON attribute, because netCDF restricts those of variables."""
    import xarray as xr

    variables, layout, text = {}, {}, {}
    for number, (name, array) in enumerate(record.arrays.items()):
        array = np.asarray(array)
        key = _netcdf_name(name, number)
        layout[name] = {"variable": key, "dtype": array.dtype.str, "shape": array.shape}
        if array.dtype.kind in "OU":
            text[name] = array.ravel().tolist()
        elif array.size:
            # Plain integers keep date-times exact, where the CF conventions would pass through floats.
            plain = array.view({"M": "i8", "m": "i8", "b": "i1"}.get(array.dtype.kind, array.dtype))
            packing = {"zlib": True, "complevel": 1, "shuffle": True} if array.size > 1000 else {}
            dims = [f"{key}_axis{axis}" for axis in range(array.ndim)]
            variables[key] = xr.Variable(dims, plain, encoding={"_FillValue": None} | packing)
    children = {name: _netcdf_name(name, number) + "_group" for number, name in enumerate(record.children)}
    description = json.dumps(
        {"kind": record.kind, "settings": record.settings, "arrays": layout, "text": text, "children": children},
        default=np.generic.item,
    )
    yield path, xr.Dataset(variables, attrs={"record": description})
    for name, child in record.children.items():
        yield from _to_groups(child, f"{path}{children[name]}/")


def _from_group(group: Any, version: int) -> Record:
    variables = group.to_dataset(inherit=False).variables
    description = json.loads(group.attrs["record"])
    arrays = {}
    for name, layout in description["arrays"].items():
        if layout["variable"] in variables:
            array = variables[layout["variable"]].to_numpy().view(layout["dtype"])
        else:
            array = np.array(description["text"].get(name, []), dtype=layout["dtype"])
        arrays[name] = array.reshape(layout["shape"])
    children = {name: _from_group(group.children[key], version) for name, key in description["children"].items()}
    return Record(description["kind"], arrays, description["settings"], children, version)


def _netcdf_name(name: str, number: int) -> str:
    return name if name.isascii() and name.isidentifier() and name[0] != "_" else f"item-{number}"


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
