"""NRRD and MetaImage, through SimpleITK."""

from __future__ import annotations

import math
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk
from isal import isal_zlib

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS, Choice, leaves_plane, mark_of
from adaslic.storage.location import Location, one_line
from adaslic.storage.volume import Volume, swap_axes

_ZLIB_OR_GZIP = 47
_stderr_lock = threading.Lock()


def read(location: Location, choice: Choice) -> Volume:
    choice.pick_series([""])
    choice.pick_level(1)
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_io(location.path))
    reader.SetFileName(location.url)
    with _complaints_raised():
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        if len(size) > 4 or math.prod(size) * components > psutil.virtual_memory().total:
            raise InputError(f"{location} claims the size {size}: it is damaged, or too large for memory.")
        image = reader.Execute()
    _verify_checksum(location.path)
    data = sitk.GetArrayFromImage(image)
    if data.ndim > len(size):
        data = np.moveaxis(data, -1, 0)
    # ITK gives a list of volumes as components, so --frame picks among those too.
    if len(size) == 4:
        frame = choice.pick_frame(size[3], components > 1)
        data = data if frame is None else data[..., frame, :, :, :]
    elif choice.frame is not None:
        frame = choice.pick_frame(components)
        data = data[frame] if components > 1 else data

    ndim = min(len(size), 3)
    lps = np.eye(4)
    lps[:ndim, :ndim] = (np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing())[:ndim, :ndim]
    lps[:ndim, 3] = image.GetOrigin()[:ndim]
    channel_axis = 0 if data.ndim > ndim else None
    return Volume(np.ascontiguousarray(data), None, swap_axes(LPS_TO_RAS @ lps), channel_axis, unit="mm")


def write(volume: Volume, path: Path, dtype: np.dtype) -> None:
    lps = LPS_TO_RAS @ swap_axes(volume.affine)
    ndim = len(volume.shape) + leaves_plane(volume)
    data = np.asarray(volume.data, dtype).reshape(-1, *(1, *volume.shape)[-ndim:])
    is_vector = volume.n_channels > 1
    image = sitk.GetImageFromArray(np.moveaxis(data, 0, -1) if is_vector else data[0], is_vector)
    sides = np.linalg.norm(lps[:ndim, :ndim], axis=0)
    image.SetSpacing(sides.tolist())
    image.SetDirection((lps[:ndim, :ndim] / sides).ravel().tolist())
    image.SetOrigin(lps[:ndim, 3].tolist())
    image.SetMetaData("Comment", mark_of(volume))
    try:
        with _complaints_raised():
            sitk.WriteImage(image, str(path), True, 1, imageIO=_io(path))
    except RuntimeError as error:
        raise OSError(f"Cannot write {path.name}: {error}") from error


def _verify_checksum(path: Path) -> None:
    """ITK unpacks damaged voxels without a word."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        # A MetaImage header ends with the name of its data file, and a NRRD header with an empty line.
        while "elementdatafile" not in fields and (line := os.fsdecode(file.readline()).strip()):
            key, value, *_ = *re.split("[:=]", line, maxsplit=1), ""
            fields[key.lower().replace(" ", "")] = value.strip()
        if fields.get("compresseddata", fields.get("encoding", "")).lower() in ("true", "gzip", "gz"):
            name = fields.get("elementdatafile", fields.get("datafile", "LOCAL"))
            if name.upper() == "LOCAL":
                isal_zlib.decompress(file.read(), _ZLIB_OR_GZIP)
            elif (path.parent / name).is_file():  # and not a list of files
                isal_zlib.decompress((path.parent / name).read_bytes(), _ZLIB_OR_GZIP)


def _io(path: Path) -> str:
    return "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """MetaIO prints the cause of a failure to stderr, and after some failures returns garbage as voxels."""
    with _stderr_lock, tempfile.TemporaryFile() as capture:
        stderr, failure = os.dup(2), ""
        os.dup2(capture.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            failure = one_line(error)
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        capture.seek(0)
        printed = capture.read().decode(errors="replace")
    lines = printed.splitlines()
    causes = [line for line in lines if line.startswith(("Meta", "Uncompress")) and "WARNING" not in line]
    if failure or causes:
        raise RuntimeError(causes[0] if causes else failure)
    sys.stderr.write(printed)  # warnings, and whatever other threads said meanwhile
