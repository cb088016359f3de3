"""Small files whose headers claim huge images."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zlib

import dicoms
import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from pydicom import uid

PLANE = np.zeros((8, 8), "u2")
# A reader that believed a header would be killed, or would report that memory ran out.
SCRIPT = """
import json, resource, sys, psutil, SimpleITK, adaslic.storage.formats.slices, adaslic.storage.formats.omezarr
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
def refusal(path, lazy):
    try:
        adaslic.read(path, lazy=lazy)
    except adaslic.InputError as error:
        return str(error)
print(json.dumps({path: [refusal(path, False), refusal(path, True)] for path in sys.argv[1:]}))
"""


def write_itk(folder):
    nrrd = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2000 2000 2000\nencoding: {}\n{}\n"
    meta = "NDims = 3\nDimSize = 1000 1000 1000\nElementType = MET_SHORT\n{}ElementDataFile = {}\n"
    noise = np.random.default_rng(0).bytes(1 << 21)  # enough that it might unpack to what is claimed
    (folder.parent / "voxels.raw").write_bytes(bytes(8))
    files = {
        "raw.nrrd": nrrd.format("raw", "").encode() + bytes(8),
        "text.nrrd": nrrd.format("ascii", "").encode() + b"1 2 3",
        "gzip.nrrd": nrrd.format("gzip", "").encode() + gzip.compress(bytes(8)),
        "detached.nhdr": nrrd.format("raw", "data file: ../voxels.raw\n").encode(),
        "raw.mha": meta.format("", "LOCAL").encode(),
        "zlib.mha": meta.format("CompressedData = True\n", "LOCAL").encode() + zlib.compress(noise),
        "list.mhd": meta.format("", "%d.raw 1 1000 1").encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_nifti(folder):
    header = nib.Nifti2Header()
    header.set_data_shape((2000,) * 3)
    for name in ("a.nii", "a.nii.gz"):
        with nib.openers.Opener(folder / name, "wb") as file:
            header.write_to(file)


def write_dicom(folder):
    claims = {"many": {"NumberOfFrames": 10**8}, "some": {"NumberOfFrames": 90_000}}
    claims["wide"] = {"Rows": 65535, "Columns": 65535}
    for name, tags in claims.items():
        dicoms.write(folder / f"{name}.dcm", PLANE, **tags)
        for syntax in (uid.JPEGLSLossless, uid.RLELossless):
            data = dicoms.compress(dicoms.dataset(PLANE, **tags), syntax, [imagecodecs.jpegls_encode(PLANE)])
            data.save_as(folder / f"{name}-{syntax.keyword}.dcm", enforce_file_format=True)


def write_tiff(folder):
    for compression in (None, "zlib", "zstd"):
        tifffile.imwrite(path := folder / f"{compression}.tif", PLANE, compression=compression, metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[tag].overwrite(60_000)
    for count in (10**5, 10**8):
        text = f"ImageJ=1.54\nimages={count}\nslices={count}\n"
        tifffile.imwrite(folder / f"imagej{count}.tif", PLANE, description=text, metadata=None)
        text = json.dumps({"shape": [count, 8, 8], "truncated": True})
        tifffile.imwrite(folder / f"shaped{count}.tif", PLANE, description=text, metadata=None)
        tifffile.imwrite(path := folder / f"{count}.ome.tif", PLANE)
        tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeZ="1"', f'SizeZ="{count}"'))


def write_pictures(folder):
    for side in (13_000, 60_000):
        png = bytearray(imagecodecs.png_encode(PLANE))
        png[16:24] = struct.pack(">II", side, side)
        png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
        (folder / f"{side}.png").write_bytes(png)
        Image.new("L", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
        sides = struct.pack(">HH", side, side)
        (folder / f"{side}.jpg").write_bytes(jpeg.getvalue().replace(b"\x08\0\x08\0\x08", b"\x08" + sides, 1))


def write_zarr(folder):
    zarr.create_array(folder / "a.zarr", shape=(10**5,) * 3, chunks=(64,) * 3, dtype="u1")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_huge_claims_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    (folder := tmp_path / "claims").mkdir()
    for write in (write_itk, write_nifti, write_dicom, write_tiff, write_pictures, write_zarr):
        write(folder)
    paths = sorted(map(str, folder.iterdir()))
    done = subprocess.run([sys.executable, "-c", SCRIPT, *paths], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    causes = ("too short for", "the limit is", "exceeds limit", "lacks some of", "beyond any real image")
    refusals = json.loads(done.stdout)
    assert not {
        path: message
        for path in paths
        for message in refusals[path]
        if not (message and path in message and any(cause in message for cause in causes))
    }
