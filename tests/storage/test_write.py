import pickle
import tracemalloc

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from PIL import Image

from adaslic import Volume, read
from adaslic.storage import stream as streaming
from adaslic.storage.read import as_volume
from adaslic.storage.volume import check_output

FILES = [".nii", ".nii.gz", ".nrrd", ".mha", ".tif"]
SUFFIXES = [*FILES, ".zarr"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("most", [65_535, 65_536])
def test_labels_keep_their_ids_in_the_narrowest_type(tmp_path, scan, suffix, most):
    ids = most - scan.data.astype("u4") + scan.data.min().item()
    scan.with_data(ids, labels=True).save(tmp_path / f"a{suffix}")
    back = read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(back.data, ids)
    assert back.data.dtype == ("u2" if most < 2**16 and suffix != ".zarr" else "u4")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("ndim", [2, 3])
def test_painted_channels_round_trip(tmp_path, voxels, suffix, ndim):
    painted = np.stack([voxels, -voxels / 3]).astype("f4")[:, 0 if ndim == 2 else slice(None)]
    painted[0, 0, 0] = np.nan
    volume = Volume(da.from_array(painted, 4), (3, 0.75, 0.5)[-ndim:], channel_axis=0)
    volume.save(tmp_path / f"a{suffix}")
    back = read(tmp_path / f"a{suffix}")
    assert (back.channel_axis, back.spacing[-ndim:]) == (0, volume.spacing)
    np.testing.assert_array_equal(np.squeeze(back.data), painted)


@pytest.mark.parametrize("source", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("target", [".nii.gz", ".nrrd", ".mha"])
def test_simpleitk_overlays_labels_on_their_source(tmp_path, voxels, oblique, itk_affine, source, target):
    nib.save(nib.Nifti1Image(voxels.T, oblique), tmp_path / "origin.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "origin.nii"), tmp_path / f"scan{source}")
    volume = read(tmp_path / f"scan{source}")
    volume.with_data(volume.data, labels=True).save(tmp_path / f"labels{target}")
    scan, labels = (sitk.ReadImage(tmp_path / name) for name in (f"scan{source}", f"labels{target}"))
    np.testing.assert_allclose(itk_affine(labels), itk_affine(scan), atol=1e-5)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(labels), sitk.GetArrayFromImage(scan))


@pytest.mark.parametrize("target", FILES)
def test_simpleitk_overlays_labels_on_a_picture(tmp_path, voxels, itk_affine, target):
    Image.fromarray(voxels[0].astype("u1")).save(tmp_path / "slice.png")
    read(tmp_path / "slice.png").with_data(voxels[0], labels=True).save(tmp_path / f"labels{target}")
    picture, labels = (sitk.ReadImage(tmp_path / name) for name in ("slice.png", f"labels{target}"))
    np.testing.assert_allclose(itk_affine(labels), itk_affine(picture), atol=1e-6)


def test_tiff_states_its_spacing_to_other_readers(tmp_path, scan):
    scan.save(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert file.series[0].axes == "ZYX"
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [3, 0.75, 0.5]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_capitals_spaces_accents_and_brackets(tmp_path, scan, suffix):
    path = tmp_path / "new [1] földer" / f"GENOU É{suffix.upper()}"
    scan.save(path)
    scan.save(path, overwrite=True)
    np.testing.assert_array_equal(read(path).data, scan.data)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [*FILES, ".mgz", ".png", ".dcm", ""])
def test_empty_missing_and_truncated_files_are_named(tmp_path, refusal, scan, suffix):
    path = tmp_path / f"broken{suffix}"
    assert f"{path} does not exist" in refusal(read, path)
    if suffix in FILES:
        scan.save(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
        assert path.name in refusal(read, path)
    for content in (b"", b"not an image" * 99):
        path.write_bytes(content)
        assert path.name in refusal(read, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overwriting(tmp_path, refusal, snapshot, scan, suffix):
    path = tmp_path / f"a{suffix}"
    scan.save(path)
    before = snapshot(tmp_path)
    assert "--overwrite" in refusal(scan.save, path)
    assert "is an input" in refusal(read(path).save, path, overwrite=True)

    failing = da.from_array(scan.data).map_blocks(lambda block: 1 // 0, meta=scan.data)
    for target in (path, tmp_path / f"b{suffix}"):
        with pytest.raises(ZeroDivisionError):
            scan.with_data(failing).save(target, overwrite=True)
    assert snapshot(tmp_path) == before

    scan.with_data(scan.data + 1).save(path, overwrite=True)
    np.testing.assert_array_equal(read(path).data, scan.data + 1)
    assert snapshot(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_someone_elses_scan_is_never_replaced(tmp_path, refusal, scan, suffix):
    path = tmp_path / f"a{suffix}"
    if suffix == ".zarr":
        zarr.save(path, scan.data)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(scan.data), path)
    assert "never replaced" in refusal(scan.save, path, overwrite=True)


def test_bad_outputs_are_refused_before_any_work(tmp_path, refusal, scan):
    scan.save(tmp_path / "a.nii")
    scan.save(tmp_path / "a.zarr")
    (tmp_path / "link.nii").symlink_to(tmp_path / "a.nii")
    (tmp_path / "folder.nii").mkdir()
    assert ".png" in refusal(check_output, tmp_path / "a.png")
    assert "is an input" in refusal(check_output, tmp_path / "link.nii", True, [tmp_path / "a.nii"])
    assert "inside" in refusal(check_output, tmp_path / "a.zarr" / "b.nii", True, [tmp_path / "a.zarr"])
    assert "not a folder" in refusal(check_output, tmp_path / "a.nii" / "b.nii")
    assert "never replaced" in refusal(check_output, tmp_path / "folder.nii", True)
    assert "is a scan" in refusal(scan.with_data(scan.data, labels=True).save, tmp_path / "a.zarr", True)
    check_output(tmp_path / "new" / "b.nii")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif"])
def test_lazy_files_stream_in_bounded_memory(tmp_path, monkeypatch, suffix):
    data = np.arange(256 * 128 * 128, dtype="f4").reshape(256, 128, 128) // 64
    Volume(data).save(tmp_path / f"a{suffix}")
    volume = pickle.loads(pickle.dumps(read(tmp_path / f"a{suffix}", lazy=True)))
    assert isinstance(volume.data, da.Array)
    target = zarr.create_array(tmp_path / "a.zarr", shape=data.shape, dtype="f4", chunks=(8, 128, 128))
    monkeypatch.setattr(streaming, "SLAB_VOXELS", 1)
    tracemalloc.start()
    streaming.stream(volume, target)
    volume.save(tmp_path / "copy.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3
    np.testing.assert_array_equal(target[:], data)
    np.testing.assert_array_equal(nib.load(tmp_path / "copy.nii.gz").dataobj, data.T)
    np.testing.assert_array_equal(volume.data[100, ::-3], data[100, ::-3])


def test_a_list_of_lazy_files_streams(tmp_path, scan):
    scan.save(tmp_path / "a.nii.gz")
    scan.with_data(scan.data / 2).save(tmp_path / "b.nii.gz")
    volume = as_volume([tmp_path / "a.nii.gz", tmp_path / "b.nii.gz"], lazy=True)
    assert volume.planes is not None
    volume.save(tmp_path / "both.zarr")
    np.testing.assert_array_equal(read(tmp_path / "both.zarr").data, [scan.data, scan.data / 2])
