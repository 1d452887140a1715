"""Keeps compiled programs between commands, so that a repeated one does not compile again."""

import os
import platform
import warnings
from contextlib import suppress
from pathlib import Path


def keep_compilations() -> None:
    """Point JAX's compilation cache at a private folder, unless the user has chosen one.

    JAX reads these settings when it is imported, so this must be called before that.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):
        # Machines that share a home may have different processors.
        top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "zombi_jax")
        folder = top / f"compiled-{platform.node()}"
        for each in top, folder:
            each.mkdir(0o700, parents=True, exist_ok=True)
            # JAX runs whatever it finds there, so nobody else may be able to write to it.
            if (status := each.stat()).st_uid != os.getuid() or status.st_mode & 0o022:
                return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # A program that a full disk or a kill cut short fails its checksum, and is compiled as usual.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
