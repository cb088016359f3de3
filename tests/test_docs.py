"""The examples run: every `python` block of the manual, and every docstring's. A `py` block is only shown."""

import doctest
import pkgutil
import re
import shutil
import textwrap
from importlib import import_module
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import adaslic

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [found.name for found in pkgutil.walk_packages(adaslic.__path__, "adaslic.")]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that examples name: a made-up body with an organ and a tumour in it."""
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    x, y, z = np.indices((64, 60, 48))
    body = np.hypot(x - 32, y - 30) < 25
    organ = (x - 24) ** 2 + (y - 28) ** 2 + (z - 22) ** 2 < 13**2
    tumour = (x - 42) ** 2 + (y - 34) ** 2 + (z - 26) ** 2 < 10**2
    truth = np.select([tumour, organ, body], [3, 2, 1]).astype(np.uint8)

    def scan(*levels):
        return (np.take([0, *levels], truth) + abs(rng.normal(0, 12, truth.shape))).astype(np.int16)

    def save(name, data, spacing=(1.5, 1.5, 1.5)):
        nib.save(nib.Nifti1Image(data, np.diag([*spacing, 1])), folder / f"{name}.nii.gz")

    save("scan", scan(300, 500, 800))
    save("truth", truth)
    save("mask", tumour.astype(np.uint8))
    save("t1", scan(400, 600, 300))
    save("t2", scan(300, 200, 700))
    save("flair", scan(350, 400, 900))
    save("adc", scan(900, 1200, 600)[::2, ::2, ::2], (3, 3, 3))
    (folder / "scans").mkdir()
    for number in (1, 2, 3):
        save(f"scans/case{number}", scan(300, 500, 800)[..., ::number], (1.5, 1.5, 1.5 * number))
    adaslic.read(folder / "scan.nii.gz").save(folder / "scan.zarr")
    return folder


@pytest.fixture
def among_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))


@pytest.mark.usefixtures("among_inputs")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        blank = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's line
        exec(compile(blank + textwrap.dedent(block[2]), page, "exec"), names)


@pytest.mark.usefixtures("among_inputs")
def test_docstring_examples_are_right():
    modules = [import_module(name) for name in MODULES if name != "adaslic.__main__"]
    results = {module.__name__: doctest.testmod(module, verbose=False) for module in modules}
    assert sum(result.attempted for result in results.values()) > 30
    assert [name for name, result in results.items() if result.failed] == []
