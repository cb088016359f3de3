"""Small DICOM files."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, encaps, uid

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


def write(path, pixels, **tags):
    dataset(pixels, **tags).save_as(path, enforce_file_format=True)
    return path


def compress(data, syntax, frames):
    data.PixelData = encaps.encapsulate([bytes(frame) for frame in frames])
    data["PixelData"].VR, data.file_meta.TransferSyntaxUID = "OB", syntax
    return data
