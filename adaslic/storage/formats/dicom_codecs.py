"""A decoder plugin that gives pydicom the codecs of imagecodecs. Its own for lossless JPEG are copyleft."""

from __future__ import annotations

from functools import partial
from typing import Any

import imagecodecs
from pydicom import pixels, uid

NAME = "adaslic"

# pydicom converts the colours itself, so the codec is told that there is nothing to convert.
_JPEG = partial(imagecodecs.jpeg8_decode, colorspace="RGB", outcolorspace="RGB")
CODECS: dict[str, Any] = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K],
        imagecodecs.jpeg2k_decode,
    ),
}


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plugin."""
    return syntax in CODECS


def decode(frame: bytes, runner: Any) -> bytes:
    codec = CODECS[runner.transfer_syntax]
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if codec is imagecodecs.jpeg_decode:
            codec = _JPEG
    # A frame that claims more pixels than the header does not fit in this, and is refused.
    room = bytearray(runner.frame_length(unit="pixels") * max(runner.pixel_dtype.itemsize, 2))
    return codec(frame, out=room).astype(runner.pixel_dtype, copy=False).tobytes()


for _syntax in CODECS:
    pixels.get_decoder(_syntax).add_plugin(NAME, (__name__, decode.__name__))
