"""What this machine offers: cores and memory."""

from pathlib import Path

from twostage.errors import ArgumentError


def cores() -> int:
    """Return the cores that this process may use."""
    from joblib import cpu_count

    return int(cpu_count())


def threads_for(jobs: int | None) -> int:
    """Return the number of threads that --jobs asks for."""
    if jobs is None or jobs == -1:
        return cores()
    if jobs < 1:
        raise ArgumentError(f"--jobs must be at least 1, or -1 for every core, not {jobs}.")
    return jobs


def free_memory() -> int:
    """Return the bytes that this process can still take, within a container's limit where there is one."""
    import psutil

    free = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        free = min(free, int(text) - psutil.Process().memory_info().rss)
    return int(free)
