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
import SimpleITK as sitk

from adaslic.errors import InputError
from adaslic.storage.formats import LPS_TO_RAS, Choice, leaves_plane, mark_of
from adaslic.storage.formats.itk_header import Header, is_nrrd
from adaslic.storage.location import Location, one_line
from adaslic.storage.volume import Volume, swap_axes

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
        if len(size) > 4:
            raise InputError(f"{location} is not a 2D or 3D image: its header gives the size {size}.")
        header = Header.of(location.path)
        itemsize = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        header.check_voxels(math.prod(size) * components, itemsize)
        image = reader.Execute()
    data = sitk.GetArrayFromImage(image)
    if data.ndim > len(size):
        data = np.moveaxis(data, -1, 0)
    time = header.time_axis(len(size))
    if time is not None:
        frame = choice.pick_frame(size[time], components > 1)
        data = np.moveaxis(data, -1 - time, 0)[slice(None) if frame is None else frame]
    elif choice.frame is not None:  # ITK gives a list of volumes as components
        frame = choice.pick_frame(components)
        data = data[frame] if components > 1 else data

    spatial = [axis for axis in range(len(size)) if axis != time]
    ndim, (mm, unit) = len(spatial), header.lengths(len(size), spatial)
    steps = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    lps = np.eye(4)
    lps[:ndim, :ndim] = mm[:, None] * steps[np.ix_(spatial, spatial)]
    lps[:ndim, 3] = mm * np.take(image.GetOrigin(), spatial)
    return Volume(
        np.ascontiguousarray(data),
        affine=swap_axes(LPS_TO_RAS @ lps),
        channel_axis=0 if data.ndim > ndim else None,
        has_geometry=unit is not None,
        unit=unit,
        sources=tuple(map(str, header.data_files())),
    )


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
    if is_nrrd(path) and not (volume.has_geometry and volume.oriented):
        image.SetMetaData("NRRD_space", "3D-right-handed")  # ITK's default says where the patient's left is
    try:
        with _complaints_raised():
            sitk.WriteImage(image, str(path), True, 1, imageIO=_io(path))
    except RuntimeError as error:
        raise OSError(f"Cannot write {path.name}: {error}") from error


def _io(path: Path) -> str:
    return "NrrdImageIO" if is_nrrd(path) else "MetaImageIO"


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
        # What the message quotes of the header could identify the patient.
        raise RuntimeError(re.sub(r'".*"', "…", causes[0] if causes else failure))
    sys.stderr.write(printed)  # warnings, and whatever other threads said meanwhile
