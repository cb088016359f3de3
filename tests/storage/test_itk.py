import numpy as np
import pytest
import SimpleITK as sitk

from adaslic import read


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_geometry_is_ras_and_zyx(tmp_path, voxels, suffix):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.75, 3))
    image.SetOrigin((10, 20, 30))
    image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / f"scan{suffix}")
    volume = read(tmp_path / f"scan{suffix}")
    np.testing.assert_array_equal(volume.data, voxels, strict=True)
    assert volume.spacing == (3, 0.75, 0.5)
    left, back, up = image.TransformIndexToPhysicalPoint((3, 2, 1))
    np.testing.assert_allclose(volume.affine @ [1, 2, 3, 1], [-left, -back, up, 1])


def test_nrrd_in_ras_with_nan(tmp_path):
    header = (
        "NRRD0004\ntype: float\ndimension: 3\nspace: right-anterior-superior\nsizes: 2 1 1\nendian: big\n"
        "space directions: (2,0,0) (0,3,0) (0,0,4)\nspace origin: (5,6,7)\nencoding: raw\n\n"
    )
    (tmp_path / "scan.nrrd").write_bytes(header.encode() + np.array([1, np.nan], ">f4").tobytes())
    volume = read(tmp_path / "scan.nrrd")
    np.testing.assert_array_equal(volume.data, [[[1, np.nan]]])
    np.testing.assert_allclose(volume.affine @ [1, 1, 1, 1], [7, 9, 11, 1])


def test_4d_needs_a_choice(tmp_path, refusal, voxels):
    frames = np.stack([voxels, voxels + 1])
    sitk.WriteImage(sitk.GetImageFromArray(frames, isVector=False), tmp_path / "bold.nrrd")
    assert "--frame" in refusal(read, tmp_path / "bold.nrrd")
    np.testing.assert_array_equal(read(tmp_path / "bold.nrrd", frame=1).data, frames[1])
    np.testing.assert_array_equal(read(tmp_path / "bold.nrrd", channels=True).data, frames)


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_missing_or_short_raw(tmp_path, refusal, voxels, suffix):
    header, raw = tmp_path / f"scan{suffix}", tmp_path / "scan.raw"
    sitk.WriteImage(sitk.GetImageFromArray(voxels), header)
    assert "header" in refusal(read, raw)
    raw.write_bytes(raw.read_bytes()[:100])
    assert header.name in refusal(read, header)
    raw.unlink()
    assert header.name in refusal(read, header)


@pytest.mark.parametrize(
    ("header", "packed"), [("a.mha", "a.mha"), ("a.mhd", "a.zraw"), ("a.nrrd", "a.nrrd")]
)
def test_damaged_compressed_voxels(tmp_path, refusal, header, packed):
    noise = np.random.default_rng(0).integers(0, 999, (6, 64, 80), "u2")
    sitk.WriteImage(sitk.GetImageFromArray(noise), tmp_path / header, True)
    np.testing.assert_array_equal(read(tmp_path / header).data, noise)
    content = (tmp_path / packed).read_bytes()
    (tmp_path / packed).write_bytes(content[:3000] + bytes(100) + content[3100:])
    assert header in refusal(read, tmp_path / header)


def nrrd(path, *fields, sizes="2 3 4"):
    lines = ["NRRD0004", "type: uint8", f"dimension: {len(sizes.split())}", f"sizes: {sizes}", *fields]
    voxels = bytes(range(np.prod([*map(int, sizes.split())])))
    path.write_bytes("\n".join([*lines, "encoding: raw", "", ""]).encode(errors="surrogateescape") + voxels)
    return path


DIRECTIONS = ("space: left-posterior-superior", "space directions: (2,0,0) (0,3,0) (0,0,4)")


@pytest.mark.parametrize(
    ("fields", "spacing", "unit"),
    [
        (DIRECTIONS, (4, 3, 2), "mm"),
        ((*DIRECTIONS, 'space units: "microns" "µm" "\udcb5m"'), (0.004, 0.003, 0.002), "mm"),
        ((*DIRECTIONS, 'space units: "nm" "cm" "m"'), (4000, 30, 2e-6), "mm"),
        ((*DIRECTIONS, 'space units: "um" "um" ""'), (0.004, 0.003, 0.002), None),
        ((*DIRECTIONS, 'space units: "pixel" "pixel" "pixel"'), (4, 3, 2), None),
        (("spacings: 2 3 4", 'units: "um" "um" "mm"'), (4, 0.003, 0.002), "mm"),
        (("spacings: 2 3 nan",), (1, 3, 2), None),
        ((), (1, 1, 1), None),
    ],
)
def test_units_of_nrrd(tmp_path, fields, spacing, unit):
    volume = read(nrrd(tmp_path / "a.nrrd", *fields))
    assert (volume.spacing, volume.unit) == (pytest.approx(spacing), unit)


def test_the_origin_and_a_vector_image_have_the_unit_too(tmp_path):
    origin = nrrd(tmp_path / "a.nrrd", *DIRECTIONS, "space origin: (5,6,7)", 'space units: "cm" "cm" "cm"')
    np.testing.assert_allclose(read(origin).affine[:3, 3], [-50, -60, 70])
    fields = "kinds: vector domain domain", "spacings: nan 3 4", 'units: "" "um" "um"'
    volume = read(nrrd(tmp_path / "b.nrrd", *fields))
    assert (volume.n_channels, volume.spacing, volume.unit) == (2, (0.004, 0.003), "mm")


@pytest.mark.parametrize(
    ("fields", "side", "unit"),
    [
        ("ElementSpacing = 2 2\nDistanceUnits = um\n", 0.002, "mm"),
        ("ElementSize = 2 2\n\nDistanceUnits = cm\n", 20, "mm"),
        ("ElementSpacing = 2 2\n", 2, "mm"),
        ("", 1, None),
    ],
)
def test_units_of_metaimage(tmp_path, fields, side, unit):
    header = f"NDims = 2\nDimSize = 2 3\n{fields}ElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header.encode() + bytes(6))
    volume = read(tmp_path / "a.mha")
    assert (volume.spacing, volume.unit) == ((side, side), unit)


@pytest.mark.parametrize(
    ("field", "axis", "spacing"),
    [("kinds: domain domain time", 0, (3, 2)), ('units: "s" "mm" "mm"', 2, (4, 3))],
)
def test_a_time_axis_of_nrrd_is_not_space(tmp_path, refusal, field, axis, spacing):
    path = nrrd(tmp_path / "a.nrrd", "spacings: 2 3 4", field)
    assert "--frame" in refusal(read, path)
    volume = read(path, frame=1)
    np.testing.assert_array_equal(volume.data, np.arange(24).reshape(4, 3, 2).take(1, axis))
    assert (volume.spacing, volume.unit) == (spacing, "mm")


def test_a_file_for_each_slice(tmp_path):
    for z in range(4):
        (tmp_path / f"{z}.raw").write_bytes(bytes([z] * 6))
    header = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 3 4\nencoding: raw\ndata file: %d.raw 0 3 1\n"
    (tmp_path / "a.nhdr").write_text(header)
    assert read(tmp_path / "a.nhdr").data[:, 0, 0].tolist() == [0, 1, 2, 3]


def test_a_damaged_header_is_not_quoted(tmp_path, refusal):
    assert "Doe" not in refusal(read, nrrd(tmp_path / "a.nrrd", "Jane Doe: 3 Feb"))


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.nrrd",
            "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 3 2\nencoding: raw\nspacings: 2 3\n"
            "units:=HU\nEncoding:=gzip\nData file:=scan.raw\n\n",
        ),
        (
            "a.mha",
            "NDims = 2\nDimSize = 3 2\nElementType = MET_UCHAR\nElementSpacing = 2 3\n"
            "Units = HU\nSpacings = even\nElementDataFile = LOCAL\n",
        ),
    ],
)
def test_a_writers_own_notes_are_not_taken_for_fields(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + bytes(range(6)))
    volume = read(tmp_path / name)
    assert (volume.spacing, volume.unit, volume.data.tolist()) == ((3, 2), "mm", [[0, 1, 2], [3, 4, 5]])
