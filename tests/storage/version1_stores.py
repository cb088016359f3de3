"""Makes version1_stores.zip. Run it in this folder, with adaslic 0.1.0 installed."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import adaslic


def write(folder):
    # So wide that its pyramid leaves out chunks of zeros.
    y, x = np.indices((300, 8400))
    wide = np.where((x < 1100) & (y < 280), 60 + 40 * ((x // 90 + y // 70) % 3), 0).astype(np.uint8)
    mask = (x >= 140) & (x < 900) & (y >= 20) & (y < 250)
    blocks = adaslic.Compute(chunks=(128, 256))
    made = {"wide": adaslic.segment(wide, 24, mask=mask, out=folder / "wide.zarr", compute=blocks)}

    z, y, x = np.indices((16, 20, 40))
    channels = [(100 * (x // 10 % 2) + 50 * (z // 8)).astype(np.int16), (y // 5).astype(np.int16)]
    made["small"] = adaslic.segment(
        channels,
        16,
        method="adaslic",
        mask=x < 30,
        window=(0, 150),
        spacing=(2, 1, 1),
        keep_stages=True,
        out=folder / "small.zarr",
        compute=adaslic.Compute(chunks=(16, 24, 16)),
    )

    adaslic.Volume(wide[:140, :200]).save(folder / "level.zarr")
    made["level"] = adaslic.segment(adaslic.read(folder / "level.zarr", level=1), 6, in_place=True)

    expected = {f"{name}_labels": result.labels for name, result in made.items()}
    expected |= {f"{name}_image": result.image.data for name, result in made.items()}
    expected["small_edges"] = made["small"].stages["edges"]
    np.savez_compressed(folder / "expected.npz", **{key: np.asarray(data) for key, data in expected.items()})


if __name__ == "__main__":
    assert adaslic.__version__ == "0.1.0"
    with tempfile.TemporaryDirectory() as work:
        write(Path(work))
        shutil.make_archive("version1_stores", "zip", work)
