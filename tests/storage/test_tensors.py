import numpy as np
import pytest

from adaslic.storage.read import as_volume
from adaslic.storage.resample import onto


class Tensor:
    """What adaslic sees of MONAI's MetaTensor."""

    def __init__(self, array, affine, **meta):
        self.array, self.meta = array, {"affine": affine, "space": "RAS", **meta}

    affine = property(lambda self: self.meta["affine"])

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __getitem__(self, index):
        return Tensor(self.array[index], self.affine[index])


@pytest.mark.parametrize("form", ["loaded", "channel first", "batch", "lps"])
def test_a_tensor_is_the_volume_of_its_file(scan, oblique, form):
    tensor = {
        "loaded": Tensor(scan.data.T, oblique, spatial_shape=(8, 7, 6)),
        "channel first": Tensor(scan.data.T[None], oblique),
        "batch": Tensor(scan.data.T[None, None], oblique[None]),
        "lps": Tensor(scan.data.T, np.diag([-1, -1, 1, 1]) @ oblique, space="LPS"),
    }[form]
    volume = as_volume(tensor)
    np.testing.assert_array_equal(volume.data, scan.data, strict=True)
    np.testing.assert_allclose(volume.affine, scan.affine)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("ndim", [2, 3])
def test_channels_are_first_or_as_they_were_loaded(voxels, oblique, axis, ndim):
    grey = voxels if ndim == 3 else voxels[0]
    volume = as_volume(Tensor(np.stack([grey.T, -grey.T], axis), oblique, spatial_shape=grey.shape[::-1]))
    np.testing.assert_array_equal(volume.data, [grey, -grey])
    assert volume.spacing == (3, 0.75, 0.5)[-ndim:]


def test_what_is_ambiguous_is_refused(refusal, voxels, oblique):
    assert "batch of 2" in refusal(as_volume, Tensor(np.zeros((2, 1, 4, 4, 4)), np.stack([oblique] * 2)))
    cube = voxels[:, :6, :6]
    image = as_volume(Tensor(cube.T, oblique))
    assert "as a tensor" in refusal(onto, cube, image, True)
    np.testing.assert_array_equal(onto(Tensor(cube.T, np.eye(4)), image, True).data, cube)


def test_an_affine_that_was_set_on_an_array_counts():
    class Placed(np.ndarray):
        pass

    array = np.zeros((4, 5, 6)).view(Placed)
    array.affine = np.diag([1, 2, 3, 1])
    volume = as_volume(array)
    assert (volume.shape, volume.spacing) == ((6, 5, 4), (3, 2, 1))
