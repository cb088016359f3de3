"""A decoder plugin that gives pydicom the codecs of imagecodecs. Its own for lossless JPEG are copyleft."""

from __future__ import annotations

from functools import partial
from typing import Any

import imagecodecs
from pydicom import pixels, uid

_NAME = "adaslic"

# pydicom converts the colours itself, so the codec is told that there is nothing to convert.
_JPEG = partial(imagecodecs.jpeg8_decode, colorspace="RGB", outcolorspace="RGB")
_CODECS: dict[str, Any] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K],
        imagecodecs.jpeg2k_decode,
    ),
}


def plugin_for(dataset: Any) -> str:
    """Our name, or "" for pydicom's choice. Its Pillow plugin knows how writers mark JPEG's colour spaces."""
    syntax = dataset.file_meta.TransferSyntaxUID
    photograph = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and dataset.SamplesPerPixel > 1
    return _NAME if syntax in _CODECS and not photograph else ""


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plugin."""
    return syntax in _CODECS


def decode(frame: bytes, runner: Any) -> bytes:
    codec = _CODECS[runner.transfer_syntax]
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
        if codec is imagecodecs.jpeg_decode:
            codec = _JPEG
    # A frame that claims more pixels than the header does not fit in this, and is refused.
    room = bytearray(runner.frame_length(unit="pixels") * max(runner.pixel_dtype.itemsize, 2))
    return codec(frame, out=room).astype(runner.pixel_dtype, copy=False).tobytes()


for _syntax in _CODECS:
    pixels.get_decoder(_syntax).add_plugin(_NAME, (__name__, decode.__name__))
