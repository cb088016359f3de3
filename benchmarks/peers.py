"""Other tools' SLIC, each set up as a call with no arguments, so that only the segmentation is timed.

They get the image on the 0..255 scale and the same step and compactness. None is given the mask: only
scikit-image takes one, and is far slower with it.
"""

from importlib.util import find_spec

import numpy as np
import SimpleITK as sitk
from skimage.segmentation import slic

COMPACTNESS = 20


def scaled(image):
    low, high = np.percentile(image, [0.5, 99.5])
    return (255 * np.clip((image - low) / (high - low), 0, 1)).astype(np.float32)


def calls(image, spacing, side):
    """For a (channel, ...) image, and supervoxels of `side` voxels, by the tool's name."""
    channels, shape = len(image), image.shape[1:]
    last = np.ascontiguousarray(np.moveaxis(scaled(image), 0, -1))
    grey = last if channels > 1 else last[..., 0]
    spacing = np.divide(spacing, np.prod(spacing) ** (1 / len(shape)))
    count = max(round(np.prod(shape) / side ** len(shape)), 1)
    grid = [min(max(round(side / step), 1), n) for step, n in zip(spacing, shape, strict=True)][::-1]
    itk = sitk.GetImageFromArray(grey, isVector=channels > 1)
    found = {
        # Its defaults: 5 iterations, connectivity on.
        "SimpleITK": lambda: sitk.SLIC(itk, grid, COMPACTNESS),
        "scikit-image": lambda: slic(last, count, COMPACTNESS / 255, spacing=spacing, convert2lab=False),
    }
    if len(shape) == 2 and find_spec("cv2"):
        found["OpenCV"] = lambda: _opencv(grey, side)
    if len(shape) == 2 and channels == 1 and count < 2**16 - 1 and find_spec("fast_slic"):  # its limit
        from fast_slic.avx2 import SlicAvx2

        colour = np.repeat(last.astype(np.uint8), 3, axis=-1)
        found["fast-slic"] = lambda: SlicAvx2(num_components=count, compactness=COMPACTNESS).iterate(colour)
    return found


def _opencv(image, side):
    from cv2 import ximgproc

    segmenter = ximgproc.createSuperpixelSLIC(image, ximgproc.SLIC, round(side), COMPACTNESS)
    segmenter.iterate(10)
    segmenter.enforceLabelConnectivity()
    return segmenter.getLabels()
