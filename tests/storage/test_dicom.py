import logging
import pickle
import shutil

import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid

from adaslic import read

PRIVATE = {"PatientName": "Doe^Jane", "PatientID": "MRN4711", "PatientBirthDate": "19610203"}
PRIVATE["StudyDate"] = "20240506"


def dataset(pixels=None, **tags):
    data = Dataset()
    if pixels is not None:
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        data.set_pixel_data(pixels, "RGB" if pixels.dtype == "u1" else "MONOCHROME2", 8 * pixels.itemsize)
        data.update({"SOPClassUID": uid.CTImageStorage, "Modality": "CT", **PRIVATE})
    data.update(tags)
    return data


def write_series(folder, voxels, prefix="", step=(0, 0, 3), change=lambda data, z: None, **tags):
    """Names without extensions, in an order that is not the slices'."""
    paths = []
    for z, plane in enumerate(voxels):
        data = dataset(
            plane,
            ImagePositionPatient=(np.array([10, 20, 30]) + z * np.array(step)).tolist(),
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[0.75, 0.5],
            SliceThickness=5,
            **{"SeriesInstanceUID": "", "InstanceNumber": len(voxels) - z, **tags},
        )
        change(data, z)
        paths.append(folder / f"{prefix}IM{z * 5 % 7}")
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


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


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEG2000Lossless, lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k")),
        (uid.JPEGLosslessSV1, lambda plane: imagecodecs.ljpeg_encode(plane.view("u2"), bitspersample=16)),
        (uid.JPEGLSLossless, lambda plane: imagecodecs.jpegls_encode(plane.view("u2"))),
    ],
)
def test_compressed_signed_pixels(tmp_path, voxels, syntax, encode):
    voxels = voxels - 500

    def compress(data, z):
        data.PixelData = encaps.encapsulate([encode(voxels[z])])
        data["PixelData"].VR, data.file_meta.TransferSyntaxUID = "OB", syntax

    write_series(tmp_path, voxels, change=compress)
    np.testing.assert_array_equal(read(tmp_path).data, voxels, strict=True)


def test_two_series_are_listed_without_the_patient(tmp_path, refusal, voxels):
    write_series(tmp_path, voxels, "a", SeriesNumber=7, SeriesDescription="T2 jane DOE 2024-05-06 MRN4711")
    write_series(tmp_path, voxels + 1, "b", SeriesNumber=3, SeriesDescription="T1")
    message = refusal(read, tmp_path)
    assert all(part in message for part in ("0: CT 'T1' 6 images", "1: CT 'T2", "--series"))
    assert not any(word in message.lower() for word in ("jane", "doe", "2024", "4711"))
    np.testing.assert_array_equal(read(tmp_path, series=1).data, voxels)
    assert "from 0 to 1" in refusal(read, tmp_path, series=7)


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
