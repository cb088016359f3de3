import subprocess
import sys
from pathlib import Path


def run_python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_imports_run_one_way():
    assert "0 broken" in run_python(
        "from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))"
    )


def test_help_loads_no_heavy_library():
    loaded = run_python("import sys, adaslic.cli; adaslic.cli.main(['--help']); print(*sys.modules)").split()
    assert not {"dask", "numba", "numpy", "pandas", "zarr"} & set(loaded)
