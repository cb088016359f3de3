"""A forked process inherits Dask's thread pools and clients without their threads, and would wait on them."""

import os
import sys
import threading
from typing import Any


def _forget_parents_threads() -> None:
    threaded: Any = sys.modules.get("dask.threaded")
    if threaded:
        threaded.default_pool, threaded.pools_lock = None, threading.Lock()
        threaded.pools.clear()
    if (client := sys.modules.get("distributed.client")) and client._global_clients:
        client._global_clients.clear()
        client._current_client.set(None)
        sys.modules["dask"].config.set(scheduler=None)


def reset_dask_after_forks() -> None:
    """Zarr and fsspec do this for themselves."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_parents_threads)
