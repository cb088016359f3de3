"""A window for each channel."""

import numpy as np
import pytest
from phantoms import blobs

import adaslic
from adaslic import InputError, Volume
from adaslic.cli import main

CT = blobs((16, 20, 24)).astype(np.float32) * 4 - 400
PET = CT[::-1, ::-1] / 128 + 4
WINDOWS = [(-160, 240), None]


def test_each_channel_is_scaled_by_its_own_window():
    def labels(pet, window):
        return adaslic.segment([CT, pet], 20, window=[(-160, 240), window]).labels

    np.testing.assert_array_equal(labels(PET * 64, (64, 256)), labels(PET, np.array([1, 4])))
    np.testing.assert_array_equal(labels(PET * 64, None), labels(PET, None))
    assert not np.array_equal(labels(PET, (-160, 240)), labels(PET, None))


def test_one_window_serves_the_channels_of_one_image():
    one, each = (
        adaslic.segment(np.stack([CT, CT[::-1]]), 20, channel_axis=0, window=window).labels
        for window in [(-160, 240), np.array([(-160, 240)] * 2)]
    )
    np.testing.assert_array_equal(one, each)


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ((-160, 240), "ambiguous"),
        ([(-160, 240)], "once for each channel"),
        ([(-160, 240), (5, 1)], "two numbers"),
        ([(-160, 240), 5], "two numbers"),
        ({0: (-160, 240), 1: None}, "two numbers"),
    ],
)
def test_windows_that_do_not_match_separate_images_are_refused(window, cause):
    for function in (adaslic.segment, adaslic.plan):
        with pytest.raises(InputError, match=cause):
            function([CT, PET], window=window)


def test_a_comparison_refuses_one_window_for_separate_images():
    with pytest.raises(InputError, match="ambiguous"):
        adaslic.compare([CT, PET], CT > 0, window=(-160, 240))


def test_the_command_takes_windows_and_a_reopened_result_keeps_them(tmp_path, capsys):
    paths = [tmp_path / name for name in ("ct.nii", "pet.nii", "out.zarr")]
    for data, path in zip((CT, PET), paths, strict=False):
        Volume(data).save(path)
    command = ["segment", *paths, "-n", 20, "--window", -160, 240]
    assert main(command) == 2
    assert "--window auto auto" in capsys.readouterr().err
    assert main([*command, "--window", "auto", "auto"]) == 0

    made, opened = adaslic.segment(paths[:2], 20, window=WINDOWS), adaslic.open(paths[2])
    assert opened.settings["window"] == [[-160, 240], None]
    np.testing.assert_array_equal(opened.labels, made.labels)
    np.testing.assert_array_equal(opened.merge(5).labels, made.merge(5).labels)
    bare = adaslic.from_labels(made.volume, made.image)
    for channel, window in enumerate(WINDOWS):
        assert opened.preview(channel=channel).png == bare.preview(channel=channel, window=window).png
