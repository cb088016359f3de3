import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from adaslic import InputError, Volume


@pytest.fixture
def voxels():
    """A (z, y, x) array whose unequal sides expose swapped axes."""
    return np.random.default_rng(0).integers(0, 1000, (6, 7, 8)).astype(np.int16)


@pytest.fixture
def oblique():
    """An affine of (x, y, z) indices: rotated, flipped and anisotropic."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [17, 8], degrees=True).as_matrix() @ np.diag([-0.5, 0.75, 3])
    affine[:3, 3] = (40, -20, 5)
    return affine


@pytest.fixture
def scan(voxels, oblique):
    return Volume(voxels, affine=oblique[:, [2, 1, 0, 3]], unit="mm")


@pytest.fixture
def refusal(capfd):
    """Calls a function that must refuse in one line and print nothing, and gives that line."""

    def refusal(function, *arguments, **options):
        with pytest.raises(InputError) as caught:
            function(*arguments, **options)
        assert "\n" not in str(caught.value)
        assert capfd.readouterr().err == ""
        return str(caught.value)

    return refusal


@pytest.fixture
def itk_affine():
    """A SimpleITK image's affine, in our convention."""

    def itk_affine(image):
        n = image.GetDimension()
        lps = np.eye(4)
        lps[:n, :n] = np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing()
        lps[:n, 3] = image.GetOrigin()
        return (np.diag([-1, -1, 1, 1]) @ lps)[:, [2, 1, 0, 3]]

    return itk_affine


@pytest.fixture
def snapshot():
    """Every file under a folder, with its bytes."""
    return lambda folder: {
        str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }
