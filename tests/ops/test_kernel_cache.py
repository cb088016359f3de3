import runpy
import shutil

import numba
import pytest

SOURCE = """
from adaslic.ops.jit import kernel

@kernel
def triple(value):
    return 3 * value
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "sums.py").write_text(SOURCE)
    return tmp_path / "cache"


def compilations(cache, expected=21):
    """Load the kernel as a new process would, and check its answer."""
    triple = runpy.run_path(str(cache.with_name("sums.py")))["triple"]
    assert triple(7) == expected
    return triple.stats.cache_misses.total()


def flip_a_bit(content):
    middle = len(content) // 4
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-99], lambda content: bytes(len(content)), flip_a_bit]
)
def test_a_damaged_file_is_compiled_again_once(cache, damage):
    assert [compilations(cache), compilations(cache)] == [1, 0]
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(cache), compilations(cache)] == [1, 0]


def test_a_file_that_cannot_be_replaced_is_kept_beside_the_source(cache):
    compilations(cache)
    (file,) = cache.iterdir()
    file.unlink()
    file.mkdir()
    assert [compilations(cache), compilations(cache)] == [1, 0]
    assert list(cache.iterdir()) == [file]


def test_kernels_run_where_no_folder_can_be_written(cache, caplog):
    compilations(cache)
    shutil.rmtree(cache)
    cache.touch()
    cache.with_name("__pycache__").touch()
    assert [compilations(cache), compilations(cache)] == [1, 1]
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_changed_source_is_compiled_again(cache):
    compilations(cache)
    other = cache.parent / "other"
    other.mkdir()
    (other / "sums.py").write_text(SOURCE.replace("3 *", "4 *"))
    assert compilations(other / "cache", expected=28) == 1
