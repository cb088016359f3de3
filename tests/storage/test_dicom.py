import logging
import pickle
import shutil

import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
from dicoms import PRIVATE, compress, dataset, write, write_series
from pydicom import uid

from adaslic import read


@pytest.mark.parametrize("lazy", [False, True])
def test_untidy_folder_with_a_slope_per_slice(tmp_path, voxels, lazy):
    (folder := tmp_path / "study" / "series").mkdir(parents=True)

    def rescale(data, z):
        data.RescaleSlope, data.RescaleIntercept = 0.5 + z, -1024

    paths = write_series(folder, voxels, change=rescale)
    shutil.copy(paths[0], folder / "IM0 copy")
    (tmp_path / "README.txt").write_text("stray")
    (tmp_path / "logo.png").write_bytes(imagecodecs.png_encode(np.zeros((4, 4), "u1")))
    report = dataset(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID="1.2")
    report.save_as(folder / "RS", implicit_vr=True, enforce_file_format=True)

    volume = read(tmp_path, lazy=lazy)
    np.testing.assert_array_equal(volume.data, voxels * (0.5 + np.arange(6))[:, None, None] - 1024)
    assert volume.spacing == (3, 0.75, 0.5)
    np.testing.assert_allclose(volume.affine @ [1, 2, 4, 1], [-12, -21.5, 33, 1])
    assert b"Jane" not in pickle.dumps(volume)


CODECS = {
    uid.JPEG2000Lossless: lambda plane, bits: imagecodecs.jpeg2k_encode(
        plane, codecformat="j2k", bitspersample=bits, mct=False
    ),
    uid.JPEGLosslessSV1: lambda plane, bits: imagecodecs.jpeg8_encode(
        unsigned(plane, bits), lossless=True, predictor=1, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda plane, bits: imagecodecs.jpegls_encode(unsigned(plane, bits)),
}
if hasattr(imagecodecs, "htj2k_encode"):  # older releases only decode it
    CODECS[uid.HTJ2KLossless] = lambda plane, bits: imagecodecs.htj2k_encode(plane, reversible=True)
each_codec = pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)


def unsigned(plane, bits):
    return plane.view(f"u{plane.itemsize}") & (2**bits - 1)


def read_compressed(path, syntax, plane, **tags):
    data = dataset(plane, **tags)
    compress(data, syntax, [CODECS[syntax](plane, data.BitsStored)]).save_as(path, enforce_file_format=True)
    return read(path).data


@each_codec
@pytest.mark.parametrize("bits", [12, 16])
def test_compressed_signed_pixels(tmp_path, voxels, syntax, bits):
    if (syntax, bits) == (uid.JPEGLSLossless, 12):
        bits = 16  # this encoder always writes 16
    plane = voxels[0] - 500
    back = read_compressed(tmp_path / "a.dcm", syntax, plane, BitsStored=bits, HighBit=bits - 1)
    np.testing.assert_array_equal(back, plane, strict=True)


@each_codec
def test_compressed_colour(tmp_path, voxels, syntax):
    colours = voxels[:3].astype("u1")
    np.testing.assert_array_equal(read_compressed(tmp_path / "a.dcm", syntax, np.dstack(colours)), colours)


@pytest.mark.parametrize(("syntax", "bits"), [(uid.JPEGBaseline8Bit, 8), (uid.JPEGExtended12Bit, 12)])
def test_lossy_jpeg(tmp_path, syntax, bits):
    ramp = np.indices((16, 24)).sum(axis=0).astype("u2") << (bits - 6)
    packed = imagecodecs.jpeg8_encode(ramp if bits > 8 else ramp.astype("u1"), 100, bitspersample=bits)
    data = dataset(ramp, BitsStored=bits, HighBit=bits - 1)
    compress(data, syntax, [packed]).save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(read(tmp_path / "a.dcm").data, ramp, atol=2)


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
def test_lossy_colour_jpeg(tmp_path, syntax):
    colour = np.full((16, 16, 3), (200, 90, 30), "u1")
    data = dataset(colour, PhotometricInterpretation="YBR_FULL_422")
    compress(data, syntax, [imagecodecs.jpeg8_encode(colour, 100)])
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_allclose(read(tmp_path / "a.dcm").data[:, 5, 5], (200, 90, 30), atol=2)


def lookup_table(values, first=0):
    table = dataset(ModalityLUTType="US")
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(values), first, 16])
    table.add_new("LUTData", "US", values.tolist())
    return [table]


@each_codec
def test_lookup_tables_apply_under_any_compression(tmp_path, voxels, syntax):
    path, values = tmp_path / "a.dcm", 100 + 7 * np.arange(1000)
    back = read_compressed(path, syntax, voxels[0] - 500, ModalityLUTSequence=lookup_table(values, -500))
    np.testing.assert_array_equal(back, values[voxels[0]])

    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for times, colour in enumerate(("Red", "Green", "Blue"), 1):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [1000, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = (times * values).astype("<u2").tobytes()
    back = read_compressed(path, syntax, voxels[0].astype("u2"), **palette)
    np.testing.assert_array_equal(back, [times * values[voxels[0]] for times in (1, 2, 3)])


@pytest.mark.parametrize(
    ("stored", "tags", "real"),
    [
        (lambda v: (4095 - v).astype("u2"), {"BitsStored": 12, "HighBit": 11}, lambda v: v),
        (lambda v: -1 - v, {}, lambda v: v),
        (lambda v: -1 - v, {"RescaleSlope": 2, "RescaleIntercept": 5}, lambda v: 2 * v + 5),
        (lambda v: v, {"ModalityLUTSequence": lookup_table(65535 - np.arange(1000))}, lambda v: v),
        (lambda v: v, {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}, lambda v: v - 1024),
    ],
)
def test_monochrome1_is_bright_where_it_is_dense(tmp_path, voxels, stored, tags, real):
    tags = {"Modality": "DX", "PhotometricInterpretation": "MONOCHROME1", **tags}
    path = write(tmp_path / "a.dcm", stored(voxels[0]), **tags)
    np.testing.assert_array_equal(read(path).data, real(voxels[0]))


def region(x, y, kind=1, unit=3):
    units = {"PhysicalUnitsXDirection": unit, "PhysicalUnitsYDirection": unit}
    return dataset(RegionSpatialFormat=kind, PhysicalDeltaX=x, PhysicalDeltaY=y, **units)


SIZE = [0.2, 0.3]
IN_GROUP = dataset(FramePixelDataPropertiesSequence=[dataset(ImagerPixelSpacing=SIZE)])


@pytest.mark.parametrize(
    ("tags", "spacing", "unit"),
    [
        ({"PixelSpacing": SIZE, "ImagerPixelSpacing": [9, 9]}, SIZE, "mm"),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": SIZE}, SIZE, "mm"),
        ({"NominalScannedPixelSpacing": SIZE}, SIZE, "mm"),
        ({"ImagePlanePixelSpacing": SIZE}, SIZE, "mm"),
        ({"SharedFunctionalGroupsSequence": [IN_GROUP]}, SIZE, "mm"),
        ({"SequenceOfUltrasoundRegions": [region(0.004, 2, 3, 4), region(0.03, 0.02)]}, SIZE, "mm"),
        ({"SequenceOfUltrasoundRegions": [region(0.01, 0.01), region(0.03, 0.03)]}, [1, 1], None),
        ({"PixelAspectRatio": [4, 3]}, [4 / 3, 1], None),
        ({}, [1, 1], None),
    ],
)
def test_every_place_for_the_pixel_size(tmp_path, voxels, tags, spacing, unit):
    volume = read(write(tmp_path / "a.dcm", voxels[0], **tags))
    assert (volume.spacing, volume.unit) == (pytest.approx(spacing), unit)


DETECTOR = [dataset(ImagePositionPatient=[0, 0, 0], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])]
MOMENTS = [dataset(FrameContentSequence=[dataset(TemporalPositionIndex=t + 1)]) for t in range(6)]


@pytest.mark.parametrize(
    "tags",
    [
        {"FrameTime": 40},
        {"Modality": "US"},
        {"Modality": "XA", "SliceThickness": 1},
        {"CardiacNumberOfImages": 6, "ImagePositionPatient": [0, 0, 0]},
        {"Modality": "NM", "TimeSliceVector": [1, 2, 3, 4, 5, 6], "DetectorInformationSequence": DETECTOR},
        {"Modality": "NM", "AngularViewVector": [1, 2, 3, 4, 5, 6]},
        {"Modality": "MR", "PerFrameFunctionalGroupsSequence": MOMENTS},
    ],
)
def test_frames_that_are_not_slices_need_a_choice(tmp_path, refusal, voxels, tags):
    path = write(tmp_path / "a.dcm", voxels, **tags)
    assert "6 frames" in refusal(read, path)
    np.testing.assert_array_equal(read(path, frame=4).data, voxels[4])


def test_a_gated_spect_is_volumes_of_slices(tmp_path, voxels):
    tags = {"TimeSlotVector": [1, 1, 1, 2, 2, 2], "SliceVector": [1, 2, 3] * 2, "SpacingBetweenSlices": 4}
    path = write(tmp_path / "a.dcm", voxels, PixelSpacing=SIZE, DetectorInformationSequence=DETECTOR, **tags)
    volume = read(path, frame=1)
    np.testing.assert_array_equal(volume.data, voxels[3:])
    assert volume.spacing == (4, *SIZE)


@pytest.mark.parametrize(
    ("tags", "second"),
    [
        (lambda i: {"Modality": "DX"}, 1),
        (lambda i: {"TemporalPositionIdentifier": i // 3 + 1}, slice(3, None)),
        (lambda i: {"SliceLocation": i // 2}, slice(1, None, 2)),
    ],
)
def test_files_with_no_position_are_not_all_slices(tmp_path, refusal, voxels, tags, second):
    for i, plane in enumerate(voxels):
        write(tmp_path / f"{i}.dcm", plane, InstanceNumber=i + 1, **tags(i))
    assert "--frame" in refusal(read, tmp_path)
    np.testing.assert_array_equal(read(tmp_path, frame=1).data, voxels[second])


def test_slices_with_no_step_are_not_in_millimetres(tmp_path, voxels):
    volume = read(write(tmp_path / "a.dcm", voxels, PixelSpacing=SIZE))
    assert (volume.shape, volume.unit) == (voxels.shape, None)
    assert read(write(tmp_path / "b.dcm", voxels, PixelSpacing=SIZE, SliceThickness=2)).unit == "mm"


def test_tiles_are_refused(tmp_path, refusal, voxels):
    write_series(tmp_path, voxels, step=(4, 0, 0))
    assert "tiles" in refusal(read, tmp_path)
    slide = write(tmp_path / "slide.dcm", voxels, TotalPixelMatrixRows=14, TotalPixelMatrixColumns=24)
    assert "tiles" in refusal(read, slide)


def test_two_series_are_listed_without_free_text(tmp_path, refusal, voxels):
    text = {"SeriesDescription": "ACCXY 3 Feb", "ContrastBolusVolume": 80, "ImageType": ["ACCXY", "ADC"]}
    write_series(tmp_path, voxels, "a", SeriesNumber=19610203, Modality="ACCXY", **text)
    write_series(tmp_path, voxels + 1, "b", SeriesNumber=3, Modality="MR", EchoTime=90)
    assert refusal(read, tmp_path).endswith(
        "holds 2 series (0: MR axial 6 images of 7×8, 5 mm thick, TE 90 ms, series number 3; "
        "1: adc axial 6 images of 7×8, 5 mm thick, with contrast): pick one with --series N (series=N)."
    )
    np.testing.assert_array_equal(read(tmp_path, series=1).data, voxels)
    assert "from 0 to 1" in refusal(read, tmp_path, series=7)


def test_a_damaged_value_is_not_quoted(tmp_path, refusal, voxels, caplog):
    path = write(tmp_path / "a.dcm", voxels[0], PixelSpacing=[0.123, 0.123])
    path.write_bytes(path.read_bytes().replace(b"0.123", b"ACCXY"))
    message = refusal(read, path)
    assert "a.dcm" in message
    assert "ACCXY" not in message + caplog.text


def test_two_volumes_in_one_series(tmp_path, refusal, voxels):
    write_series(tmp_path, voxels + 1, "a", EchoNumbers=2)
    paths = write_series(tmp_path, voxels, "b", EchoNumbers=1)
    assert "--frame" in refusal(read, tmp_path)
    np.testing.assert_array_equal(read(tmp_path, channels=True).data, [voxels, voxels + 1])
    paths[2].unlink()
    assert "36.00 mm" in refusal(read, tmp_path, frame=0)


def test_a_missing_slice_is_named(tmp_path, refusal, voxels):
    write_series(tmp_path, voxels)[2].unlink()
    assert "gap of 6 mm between the slices at 33.00 and 39.00 mm" in refusal(read, tmp_path)


@pytest.mark.parametrize("kept", [140, 400, -20])
def test_a_truncated_slice_is_named(tmp_path, refusal, voxels, kept):
    last = write_series(tmp_path, voxels)[-1]
    last.write_bytes(last.read_bytes()[:kept])
    assert last.name in refusal(read, tmp_path)


def test_gantry_tilt_stays_in_the_affine(tmp_path, voxels):
    (folder := tmp_path / "ct").mkdir()
    write_series(folder, voxels, step=(0, 1, 3))
    volume = read(folder)
    np.testing.assert_allclose(volume.affine @ [5, 0, 0, 1], [-10, -25, 45, 1])
    for name in ("a.nii", "a.nrrd", "a.mha", "a.zarr"):
        volume.save(tmp_path / name)
        np.testing.assert_allclose(read(tmp_path / name).affine, volume.affine, atol=1e-6)


def test_enhanced_file_with_two_volumes(tmp_path, refusal, voxels):
    order = [(t, z) for z in (3, 0, 5, 1, 4, 2) for t in (1, 0)]
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=[0, 1, 0, 0, 0, -1])],
        PixelMeasuresSequence=[dataset(PixelSpacing=[0.75, 0.5])],
    )
    per_frame = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[-2 * z, 0, 0])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=1 + t, RescaleIntercept=0)],
            FrameContentSequence=[dataset(TemporalPositionIndex=t + 1)],
        )
        for t, z in order
    ]
    dataset(
        np.stack([voxels[z] for _, z in order]),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=per_frame,
    ).save_as(tmp_path / "mr.dcm", enforce_file_format=True)
    assert "2 frames" in refusal(read, tmp_path / "mr.dcm")
    volume = read(tmp_path / "mr.dcm", frame=1)
    np.testing.assert_array_equal(volume.data, 2 * voxels)
    np.testing.assert_allclose(volume.affine @ [1, 1, 1, 1], [2, -0.5, -0.75, 1])


def test_one_slice_is_2d_and_its_labels_overlay_it(tmp_path, voxels, itk_affine):
    path = write_series(tmp_path, voxels[:1])[0]
    volume = read(path)
    assert volume.shape == (7, 8)
    volume.with_data(voxels[0], labels=True).save(tmp_path / "labels.nrrd")
    ours, theirs = (itk_affine(sitk.ReadImage(file)) for file in (tmp_path / "labels.nrrd", path))
    np.testing.assert_allclose(ours[:, 1:], theirs[:, 1:])


def test_grey_saved_as_rgb(tmp_path, voxels):
    grey = voxels[0].astype("u1")
    dataset(np.dstack([grey] * 3)).save_as(tmp_path / "capture.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(read(tmp_path / "capture.dcm").data, grey, strict=True)


def test_the_patient_reaches_no_output_or_log(tmp_path, voxels, snapshot, caplog, capfd):
    caplog.set_level(logging.DEBUG, "adaslic")
    (folder := tmp_path / "Doe Jane").mkdir()
    write_series(folder, voxels)
    for name in ("a.nii", "a.nrrd", "a.mha", "a.tif", "a.zarr"):
        read(folder).save(tmp_path / "out" / name)
    written = b"".join(snapshot(tmp_path / "out").values()) + f"{caplog.text}{capfd.readouterr()}".encode()
    assert not any(word.encode() in written for word in ("Jane", *PRIVATE.values()))
