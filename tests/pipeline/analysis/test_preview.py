import base64
import io
import itertools
import re

import numpy as np
import pytest
import zarr
from PIL import Image
from zarr.storage import MemoryStore, WrapperStore

from adaslic import InputError, Volume, from_labels
from adaslic.ops.outline import draw_plane


def inked(pixels):
    return pixels[..., 0] > pixels[..., 2]


def test_outlines_lie_on_the_boundary_of_a_plane_in_true_aspect():
    labels = np.repeat([[1, 1, 1, 2, 2]], 4, axis=0)
    picture = draw_plane(labels * 10.0, labels, spacing=(2.5, 1), pixels=100)
    assert picture.shape == (100, 50, 3)
    assert np.flatnonzero(inked(picture).any(axis=0)).tolist() == [30]
    assert picture[0, [0, -1], 0].tolist() == [0, 255]


def test_three_planes_share_one_scale(labels, scan):
    # The scan is 60 mm tall, 20.25 deep and 18.5 wide.
    assert from_labels(labels, scan).preview(pixels=240).pixels.shape == (240, 74 + 6 + 74 + 6 + 81, 3)


def test_the_patient_is_shown_the_same_way_however_the_file_is_ordered():
    image = np.zeros((21, 21, 21))
    image[-5:, 10, -5:] = image[10, -5:, -5:] = 1  # right and superior; right and anterior
    ras = np.eye(4)[[2, 1, 0, 3]]

    def picture(order, step):
        turn = np.eye(4)[:, [*order, 3]] @ np.diag([step, 1, step, 1])
        volume = Volume(image.transpose(order)[::step, :, ::step], affine=ras @ turn)
        return from_labels(np.ones(image.shape), volume).preview(pixels=21, window=(0, 1)).pixels[..., 0]

    first = picture((0, 1, 2), 1)
    assert first[:5, :5].all()  # axial: the front is up, and the right is on the left
    assert first[:5, 27:32].all()  # coronal: the head is up
    assert np.count_nonzero(first[:, :48]) < 60
    for order, step in itertools.product(itertools.permutations(range(3)), (1, -1)):
        np.testing.assert_array_equal(picture(order, step), first)


def test_a_photograph_is_shown_as_it_is():
    photo = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    result = from_labels(np.ones((20, 30)), photo, channel_axis=-1)
    np.testing.assert_array_equal(result.preview(pixels=30, window=(0, 255)).pixels, photo)
    np.testing.assert_array_equal(
        result.preview(pixels=30, window=(0, 255), channel=1).pixels[..., 0], photo[..., 1]
    )


def test_only_the_planes_are_read():
    class Counting(WrapperStore):
        async def get(self, key, *rest, **named):
            read.add(key)
            return await super().get(key, *rest, **named)

    read = set()
    array = zarr.create_array(Counting(MemoryStore()), data=np.ones((40, 40, 40), "u1"), chunks=(8, 8, 8))
    result = from_labels(array, array)
    read.clear()
    result.preview()
    assert len(read) == 5**3 - 4**3


def test_a_small_region_off_the_middle_is_found_and_enlarged():
    labels = np.zeros((60, 60, 60), int)
    labels[5:9, 40:44, 50:54] = 7
    result = from_labels(labels)
    assert inked(result.preview(pixels=100).pixels).any(axis=1).sum() >= 50
    assert not inked(result.preview(at=(30, 30, 30)).pixels).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 1), (1, 9, 7), (9, 1, 7), (9, 1, 1), (2, 3000)])
def test_odd_shapes(shape):
    result = from_labels(np.ones(shape), np.full(shape, np.nan))
    assert max(result.preview(pixels=64).pixels.shape) == 64


def test_a_result_shows_itself_in_a_notebook(labels, scan):
    result = from_labels(labels, scan)
    page = result._repr_html_()
    assert f"{result.n_segments} supervoxels" in page
    assert Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*)"', page)[1]))).height == 320


def test_saving_replaces_only_a_preview_and_only_when_asked(labels, scan, tmp_path):
    result = from_labels(labels, scan)
    picture = result.preview(tmp_path / "look.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "look.png"), picture.pixels)
    Image.new("L", (4, 4)).save(tmp_path / "slice.png")
    for asked, cause in [
        ({"path": tmp_path / "look.png"}, "overwrite"),
        ({"path": tmp_path / "slice.png", "overwrite": True}, "never replaced"),
        ({"path": tmp_path / "look.pdf"}, "with .png"),
        ({"at": (0, 0, 99)}, "index of a voxel"),
        ({"channel": 1}, "channel"),
        ({"window": (5, 1)}, "window"),
    ]:
        with pytest.raises(InputError, match=cause):
            result.preview(**asked)
    result.preview(tmp_path / "look.png", pixels=50, overwrite=True)
    assert Image.open(tmp_path / "look.png").height == 50
