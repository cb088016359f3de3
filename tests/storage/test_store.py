import json
import pickle
import shutil

import dask.array as da
import ngff_zarr
import numpy as np
import pytest
import zarr
from distributed import Client
from ome_zarr_models import v04, v05

import adaslic
from adaslic import Volume, read
from adaslic.storage import ngff, pyramid
from adaslic.storage.boxes import tiles
from adaslic.storage.location import Location
from adaslic.storage.store import ResultStore, open_store


def ids(volume, start=1):
    return start + np.arange(np.prod(volume.shape), dtype="u4").reshape(volume.shape)


def begin(out, volume, start=1, **options):
    store = ResultStore(out, volume, **options)
    labels = pickle.loads(pickle.dumps(store.create_labels([max(4, n // 2) for n in volume.shape])))
    for box in tiles(labels.shape, labels.chunks):
        labels[box] = ids(volume, start)[box]
    store.put_table("seeds", np.full((3, 2), start))
    return store


def write(out, volume, start=1, **options):
    begin(out, volume, start, **options).publish({"start": start})


def assert_holds(out, volume, start=1, **options):
    stored = open_store(out, **options)
    np.testing.assert_array_equal(stored.labels.data, ids(volume, start))
    np.testing.assert_array_equal(stored.image.data, volume.data)
    np.testing.assert_array_equal(stored.labels.affine, volume.affine)
    assert stored.attributes["start"] == stored.tables["seeds"][0, 0] == start


def assert_valid(out, name="supervoxels"):
    group = zarr.open_group(out, mode="r")
    models = v05 if group.metadata.zarr_format == 3 else v04
    assert models.Image.from_zarr(group).labels is not None
    models.ImageLabel.from_zarr(group[f"labels/{name}"])
    image, labels = (ngff_zarr.from_ngff_zarr(str(path)) for path in (out, out / "labels" / name))
    for ours, parent in zip(labels.images, image.images, strict=True):
        assert (ours.dims, ours.scale, ours.translation) == (parent.dims, parent.scale, parent.translation)
        spatial = [i for i, dim in enumerate(ours.dims) if dim != "c"]
        assert [ours.data.shape[i] for i in spatial] == [parent.data.shape[i] for i in spatial]
    return image.images, labels.images


def foreign(path, data, axes, version="0.5", shrink=2, **options):
    """An OME-Zarr image as other tools write it, with two levels."""
    zarr_format, types = 3 if version == "0.5" else 2, {"t": "time", "c": "channel"}
    group = zarr.create_group(path, zarr_format=zarr_format)
    sides = {"x": 500, "y": 750, "z": 3000}
    datasets = []
    for name, step in (("full", 1), ("small", shrink)):
        level = data[tuple(slice(None, None, step if axis in "xy" else 1) for axis in axes)]
        names = {"dimension_names": list(axes)} if zarr_format == 3 else {}
        group.create_array(name, data=level, **names, **options)
        scale = [sides.get(axis, 1) * (step if axis in "xy" else 1) for axis in axes]
        datasets.append({"path": name, "coordinateTransformations": [{"type": "scale", "scale": scale}]})
    described = [
        {"name": a, "type": types[a]} if a in types else {"name": a, "type": "space", "unit": "micrometer"}
        for a in axes
    ]
    multiscale = {"axes": described, "datasets": datasets} | ({"version": "0.4"} if zarr_format == 2 else {})
    group.attrs.put(ngff.wrapped({"multiscales": [multiscale]}, zarr_format))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("shape", [(5, 259, 131), (2, 3, 140, 9), (300, 77)])
def test_a_result_is_valid_ome_zarr_with_right_pyramids(out, oblique, monkeypatch, shape):
    monkeypatch.setattr(pyramid, "_CHUNK_VOXELS", 4096)
    monkeypatch.setattr(pyramid, "_BLOCK_VOXELS", 16384)
    data = np.random.default_rng(0).random(shape, "f4")
    volume = Volume(data, None, oblique[:, [2, 1, 0, 3]] * [1, 1, 1.5, 1], 0 if len(shape) == 4 else None)
    store = begin(out, volume)
    store.create_extra("edges", volume.shape, bool, volume.shape)[...] = True
    store.publish({"start": np.int64(1)})

    assert_holds(out, volume)
    stored = open_store(out)
    assert stored.attributes == {"format_version": 2, "version": adaslic.__version__, "start": 1}
    assert stored.extras["edges"].all().compute()
    images, labels = assert_valid(out)
    padded = np.pad(data, [(0, 0)] * (data.ndim - 2) + [(0, n % 2) for n in shape[-2:]], "edge")
    means = sum(padded[..., y::2, x::2] for y in (0, 1) for x in (0, 1)) / 4
    np.testing.assert_allclose(images[1].data, means, rtol=1e-6)
    np.testing.assert_array_equal(np.squeeze(labels[1].data), ids(volume)[..., ::2, ::2])
    np.testing.assert_allclose(read(out, level=1).affine[:, 3], volume.affine @ [0, 0.5, 0.5, 1])


def test_nifti_forms_survive_the_store(tmp_path, out, scan):
    scan.save(tmp_path / "scan.nii")
    write(out, read(tmp_path / "scan.nii"))
    open_store(out).labels.save(tmp_path / "labels.nii")
    assert read(tmp_path / "labels.nii").nifti == read(tmp_path / "scan.nii").nifti


def test_unfinished_store_is_refused_then_taken_over(out, refusal, scan):
    ResultStore(out, scan)
    assert not out.exists()
    begin(out, scan)
    assert "unfinished" in refusal(open_store, out)
    assert "unfinished" in refusal(read, out)
    other = Volume(scan.data[1:])
    write(out, other, 5)
    assert_holds(out, other, 5)


def test_refusals_change_nothing(tmp_path, out, refusal, snapshot, scan):
    write(out, scan)
    write(out, scan, 5, name="second")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("precious")
    theirs = foreign(tmp_path / "theirs.zarr", scan.data, "zyx")
    scan.save(tmp_path / "converted.zarr")
    other = scan.with_data(scan.data + 1)
    before = snapshot(tmp_path)

    assert "--overwrite" in refusal(ResultStore, out, scan)
    assert "--in-place" in refusal(ResultStore, out, read(out), "third", overwrite=True)
    assert "one OME-Zarr" in refusal(ResultStore, out, scan, in_place=True)
    assert "another image" in refusal(ResultStore, out, other, "third")
    assert "second" in refusal(ResultStore, out, other, overwrite=True)
    assert "another image" in refusal(ResultStore, tmp_path / "converted.zarr", other, overwrite=True)
    assert "would be lost" in refusal(scan.save, out, overwrite=True)
    assert "inside" in refusal(ResultStore, theirs / "full" / "a.zarr", read(theirs))
    for path in (tmp_path / "thesis", tmp_path / "thesis" / "draft.txt", theirs):
        assert "never replaced" in refusal(ResultStore, path, scan, overwrite=True)
    for name in ("", "..", "../x", "a/b", ".zattrs", "zarr.json", "a\\b"):
        assert "cannot name" in refusal(ResultStore, out, scan, name)
    assert "supervoxels, second" in refusal(open_store, out, "third")
    assert snapshot(tmp_path) == before
    assert_holds(out, scan, 5, name="second")


@pytest.mark.parametrize("kind", ["stored", "dask", "file"])
def test_a_lazy_image_that_differs_in_one_corner_is_another_image(tmp_path, out, refusal, scan, kind):
    def lazy(data, name):
        if kind == "dask":
            return scan.with_data(da.from_array(data, 4))
        scan.with_data(data).save(path := tmp_path / f"{name}.{'zarr' if kind == 'stored' else 'tif'}")
        return read(path, lazy=True)

    changed = scan.data.copy()
    changed[0, 0, 0] += 1
    same, other = lazy(scan.data, "same"), lazy(changed, "other")
    write(out, same)
    write(out, other, 2, overwrite=True)
    assert_holds(out, other, 2)
    write(out, other, 3, name="second")
    assert "another image" in refusal(write, out, same, name="third")


def test_a_newer_format_is_refused(out, refusal, scan):
    write(out, scan)
    file = out / "labels/supervoxels/zarr.json"
    metadata = json.loads(file.read_text())
    metadata["attributes"]["adaslic"]["format_version"] = 3
    file.write_text(json.dumps(metadata))
    assert "upgrade adaslic" in refusal(open_store, out)


@pytest.mark.parametrize("new_image", [False, True])
def test_a_result_is_whole_at_every_step_of_its_replacement(
    tmp_path, out, monkeypatch, snapshot, scan, new_image
):
    write(out, scan)
    files = len(snapshot(out))
    new = Volume(scan.data[1:] + 1) if new_image else scan
    moments = []

    def remember(function):
        def step(*arguments):
            moments.append(shutil.copytree(out, tmp_path / f"{len(moments)}.zarr"))
            return function(*arguments)

        return step

    with monkeypatch.context() as patch:
        patch.setattr(ngff, "put_attributes", remember(ngff.put_attributes))
        patch.setattr(Location, "copy_to", remember(Location.copy_to))
        write(out, new, 2, overwrite=True)

    starts = [open_store(moment).attributes["start"] for moment in moments]
    assert starts == sorted(starts)
    assert set(starts) == {1, 2}
    for moment, start in zip([*moments, out], [*starts, 2], strict=True):
        assert_holds(moment, new if start == 2 else scan, start)
        begin(moment, new, 3, overwrite=True).discard()  # as if that run had been killed here
        assert_holds(moment, new if start == 2 else scan, start)
        write(moment, new, 3, overwrite=True)
        assert_holds(moment, new, 3)
        assert sorted(path.name for path in moment.iterdir()) == ["0", "labels", "zarr.json"]
        assert (moment / "labels/supervoxels/0").is_dir()
        assert len(snapshot(moment)) == files


def test_discard_leaves_what_was_there(tmp_path, out, snapshot, scan):
    begin(out, scan).discard()
    assert not out.exists()
    write(out, scan)
    theirs = foreign(tmp_path / "theirs.zarr", scan.data, "zyx")
    before = snapshot(tmp_path)
    begin(out, scan, 2, overwrite=True).discard()
    begin(out, scan, 2, name="second").discard()
    begin(theirs, read(theirs), in_place=True).discard()
    assert snapshot(tmp_path) == before
    assert not (theirs / "labels").exists()


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("tczyx", {"version": "0.4"}),
        ("tczyx", {"chunks": (1, 1, 2, 2, 2), "shards": (1, 1, 4, 4, 4)}),
        ("xyz", {"version": "0.4", "shrink": 3}),
        ("cyx", {}),
    ],
)
def test_labels_added_in_place_match_their_parent(out, snapshot, voxels, axes, options):
    tczyx = np.stack([voxels, voxels + 1])[None]
    picked = tczyx[tuple(slice(None) if axis in axes else 0 for axis in "tczyx")]
    ordered = [axis for axis in "tczyx" if axis in axes]
    foreign(out, picked.transpose([ordered.index(axis) for axis in axes]), axes, **options)
    before = snapshot(out)
    volume = read(out)
    assert isinstance(volume.data, da.Array)
    np.testing.assert_array_equal(volume.data, picked.squeeze())
    assert volume.spacing == (3, 0.75, 0.5)[-len(volume.shape) :]

    write(out, volume, in_place=True)
    write(out, volume, 2, in_place=True, overwrite=True)
    assert_holds(out, volume, 2)
    assert before.items() <= snapshot(out).items()
    assert_valid(out)
    np.testing.assert_array_equal(read(out / "labels/supervoxels").data, ids(volume, 2))
    assert np.isin(read(out / "labels/supervoxels", level=1).data.compute(), ids(volume, 2)).all()


@pytest.mark.parametrize(
    ("axes", "options"), [("zyx", {}), ("tczyx", {"version": "0.4"}), ("xyz", {"shrink": 3})]
)
def test_labels_of_a_coarse_level_fill_every_level_of_their_parent(out, voxels, axes, options):
    foreign(out, voxels.T if axes == "xyz" else voxels[(None,) * (len(axes) - 3)], axes, **options)
    fine, coarse, step = read(out), read(out, level=1), options.get("shrink", 2)
    for start in (1, 2):
        write(out, coarse, start, in_place=True, overwrite=True)
        assert_holds(out, coarse, start)
    assert_valid(out)
    repeated = ids(coarse, 2).repeat(step, 1).repeat(step, 2)[:, :7, :8]
    for level, (image, expected) in enumerate([(fine, repeated), (coarse, ids(coarse, 2))]):
        labels = read(out / "labels/supervoxels", level=level)
        np.testing.assert_array_equal(labels.data, expected)
        np.testing.assert_allclose(labels.affine, image.affine)


def test_labels_of_a_middle_level_keep_the_images_place(out, oblique):
    Volume(np.ones((3, 270, 9), "u1"), affine=oblique[:, [2, 1, 0, 3]]).save(out)
    write(out, middle := read(out, level=1), in_place=True)
    assert_holds(out, middle)
    for level in range(len(assert_valid(out)[0])):
        labels = read(out / "labels/supervoxels", level=level)
        np.testing.assert_allclose(labels.affine, read(out, level=level).affine, atol=1e-9)


def test_time_points(out, refusal, voxels):
    foreign(out, np.stack([voxels, voxels + 1]), "tzyx")
    assert all(option in refusal(read, out) for option in ("--frame", "--as-channels"))
    assert read(out, channels=True).n_channels == 2
    volume = read(out, frame=1)
    write(out, volume, in_place=True)
    assert_holds(out, volume)
    np.testing.assert_array_equal(assert_valid(out)[1][0].data, [0 * voxels, ids(volume)])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_other_labels_and_consolidated_metadata_are_kept_right(out, refusal, voxels, version):
    foreign(out, voxels, "zyx", version)
    labels = zarr.open_group(out, mode="r+").create_group("labels")
    labels.attrs.put(ngff.wrapped({"labels": ["nuclei"]}, labels.metadata.zarr_format))
    foreign(out / "labels/nuclei", voxels, "zyx", version)
    zarr.consolidate_metadata(out)
    assert "never replaced" in refusal(ResultStore, out, read(out), "nuclei", overwrite=True, in_place=True)
    assert "from_labels" in refusal(open_store, out, "nuclei")
    write(out, read(out), in_place=True)
    summary = zarr.open_consolidated(out, mode="r")
    assert ngff.ome(summary["labels"].attrs)["labels"] == ["nuclei", "supervoxels"]
    assert summary["labels/supervoxels/0"].shape == voxels.shape


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_plain_zarr_and_a_corrupt_chunk(out, refusal, voxels, zarr_format):
    zarr.create_array(out, data=voxels, zarr_format=zarr_format)
    volume = read(out)
    np.testing.assert_array_equal(volume.data, voxels)
    (out / ("0.0.0" if zarr_format == 2 else "c/0/0/0")).write_bytes(b"rubbish")
    assert "out.zarr" in refusal(volume.stored.__getitem__, (slice(0, 2),) * 3)


def test_groups_of_arrays_and_damaged_metadata(out, refusal, voxels):
    group = zarr.create_group(out)
    assert "no image" in refusal(read, out)
    group["raw"] = voxels
    assert read(out).shape == voxels.shape
    group.create_array("vast", shape=(10**5,) * 3, dtype="u1", chunks=(64,) * 3)
    assert "0: raw; 1: vast" in refusal(read, out)
    assert "damaged" in refusal(read, out, series=1)
    (out / "zarr.json").write_text("{")
    assert "out.zarr" in refusal(read, out)


def test_s3_in_and_out_from_worker_processes(s3, refusal, scan):
    for name in ("a.nii.gz", "a.nrrd", "a.zarr"):
        scan.save(f"s3://bucket/{name}", storage_options=s3)
        volume = read(f"s3://bucket/{name}", storage_options=s3)
        np.testing.assert_array_equal(volume.data, scan.data)
        assert "--overwrite" in refusal(scan.save, f"s3://bucket/{name}", storage_options=s3)
    assert "b.zarr" in refusal(read, "s3://bucket/b.zarr", storage_options=s3)
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        store = begin("s3://bucket/out.zarr", volume, storage_options=s3)
        store.publish({"start": 1}, lambda *tasks: client.compute(list(tasks), sync=True))
    assert_holds("s3://bucket/out.zarr", volume, storage_options=s3)
    write("s3://bucket/out.zarr", volume, 2, overwrite=True, storage_options=s3)
    assert_holds("s3://bucket/out.zarr", volume, 2, storage_options=s3)
