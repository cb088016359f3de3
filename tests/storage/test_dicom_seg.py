import highdicom
import numpy as np
import pydicom
import pytest
from dicoms import write_series
from pydicom import uid
from pydicom.sr.codedict import codes

from adaslic import InputError, Volume, dice, read, segment
from adaslic.cli import main
from adaslic.storage.describe import describe
from adaslic.storage.discover import scans_in
from adaslic.storage.location import Location
from adaslic.storage.masks import mask_on
from adaslic.storage.resample import onto

STUDY = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "FrameOfReferenceUID": "1.4"}
STUDY |= dict.fromkeys(["PatientSex", "StudyID", "StudyTime", "AccessionNumber"], "")


@pytest.fixture
def drawn(tmp_path):
    """Gives a series, 3 mm apart and 5 mm thick, and the file of some named segments on it."""

    def drawn(kind="BINARY", step=(0, 0, 3), change=lambda seg: None, **segments):
        (folder := tmp_path / "ct").mkdir()
        voxels = np.zeros((6, 7, 9), "i2")  # a frame's bits do not fill its last byte
        sources = [*map(pydicom.dcmread, write_series(folder, voxels, step=step, **STUDY))]
        tissue = codes.SCT.Tissue
        described = [
            highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
            for number, name in enumerate(segments, 1)
        ]
        pixels = np.stack([*segments.values()], -1).astype("f4" if kind == "FRACTIONAL" else "u1")
        ids = uid.generate_uid(), 2, uid.generate_uid(), 1
        seg = highdicom.seg.Segmentation(sources, pixels, kind, described, *ids, *"abcd")
        change(seg)
        seg.save_as(tmp_path / "seg.dcm")
        return read(folder), tmp_path / "seg.dcm"

    return drawn


def box(slices, rows=slice(1, 5)):
    inside = np.zeros((6, 7, 9), bool)
    inside[slices, rows, 2:7] = True
    return inside


def without_step(seg):
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)


@pytest.mark.parametrize("change", [lambda seg: None, without_step])
@pytest.mark.parametrize("step", [(0, 0, 3), (0, 1, 3), (0, 0, 2)])
@pytest.mark.parametrize("slices", [[0, 5], [2], [0, 2, 5], [3, 4]])
def test_only_the_slices_that_were_drawn_on_are_marked(drawn, slices, step, change):
    image, seg = drawn(step=step, change=change, a=box(slices))
    np.testing.assert_array_equal(onto(seg, image, labels=True).data, box(slices))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segments_are_labels(drawn, kind):
    a, b = box([1, 2], slice(3)), box([2, 5], slice(3, 7))
    faint = 0.4 * box([4]) if kind == "FRACTIONAL" else 0
    image, seg = drawn(kind, a=a + faint, b=b)
    np.testing.assert_array_equal(onto(read(seg), image, labels=True).data, a + 2 * b)


def test_overlapping_segments_are_picked_whole(drawn, refusal):
    tumour, liver = box([2]), box([1, 2, 3])
    image, seg = drawn(GTV=tumour, Liver=liver)
    np.testing.assert_array_equal(onto(seg, image, labels=True).data, 2 * liver - tumour)
    for wanted in ([2], ["Liver"], ["liver"]):
        mask, numbers = mask_on(seg, image, wanted)
        np.testing.assert_array_equal(mask.data, 2 * liver)
        assert numbers == (2,)
    assert mask_on(seg, image, ["GTV", 2])[1] == (1, 2)
    message = refusal(mask_on, seg, image, ["lung"])
    assert "1, 2" in message
    assert "Liver" not in message
    assert describe(read(seg))["segments"] == "1: 'GTV', 20 voxels\n2: 'Liver', 60 voxels"


def test_a_named_segment_is_segmented(tmp_path, drawn):
    image, seg = drawn(GTV=box([2]), Liver=box([1, 2, 3]), Node=box([5]))
    result = segment(image, 2, mask=seg, mask_label=["Node", np.int64(1)])
    np.testing.assert_array_equal(result.labels > 0, box([2, 5]))
    assert result.settings["mask_label"] == (3, 1)
    out = tmp_path / "a.nii"
    assert main(["segment", image.name, out, "--mask", seg, "--mask-label", "Liver", "--mask-label", 3]) == 0
    np.testing.assert_array_equal(read(out).data > 0, box([1, 2, 3, 5]))


def test_a_prediction_beyond_the_drawn_slices_lowers_dice(drawn):
    image, seg = drawn(change=without_step, a=box([1, 4]))
    assert dice(image.with_data(box(slice(None))), seg) == {1: 0.5}


def test_a_seg_follows_an_image_on_another_grid(drawn):
    image, seg = drawn(a=box([0, 4]))
    to_image = np.array([[0, 0, 1 / 3, -1 / 3], [0, -1, 0, 6], [1, 0, 0, 0], [0, 0, 0, 1]])
    fine = Volume(np.zeros((9, 7, 18)), affine=image.affine @ to_image)
    expected = box([0, 4]).repeat(3, axis=0).T[:, ::-1]
    np.testing.assert_array_equal(onto(seg, fine, labels=True).data, expected)


def test_a_seg_is_not_found_as_a_scan(tmp_path, drawn):
    image, _ = drawn(a=box([2]))
    assert [scan.url for scan in scans_in(Location.of(tmp_path))] == [image.name]


def test_a_real_seg(data_folder):
    folder = data_folder / "formats/dicom_seg"
    expected = highdicom.seg.segread(folder / "mask/mask.dcm").pixel_array
    np.testing.assert_array_equal(onto(folder / "mask", read(folder / "image"), labels=True).data, expected)


def test_a_segmentation_of_another_scan_is_refused(drawn, tmp_path):
    image, seg = drawn(change=lambda seg: seg.update({"FrameOfReferenceUID": "1.5"}), a=box([1, 2]))
    for use in (lambda: segment(image, 2, mask=seg), lambda: dice(seg, image)):
        with pytest.raises(InputError, match="drawn on another scan"):
            use()
    assert main(["convert", str(seg), str(tmp_path / "seg.zarr")]) == 0
    np.testing.assert_array_equal(onto(tmp_path / "seg.zarr", image, labels=True).data, box([1, 2]))
