"""What this machine offers: cores, memory and a folder for things that can be made again."""

import os
from pathlib import Path


def cores() -> int:
    """Return the cores that this process may use."""
    from joblib import cpu_count

    return int(cpu_count())


def free_memory() -> int:
    """Return the bytes that this process can still take, within a container's limit where there is one."""
    import psutil

    free = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        free = min(free, int(text) - psutil.Process().memory_info().rss)
    return int(free)


def user_cache() -> Path:
    """Return the folder of converted networks."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("TWOSTAGE_CACHE_DIR") or user_cache_path("twostage"))
