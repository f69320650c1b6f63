"""Running tasks through joblib, on this machine's threads or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from twostage.errors import TwostageError

Result = TypeVar("Result")
_CONNECT_SECONDS = 15


def run_tasks(
    work: Callable[..., Result], shared: Any, tasks: Iterable[tuple[Any, ...]], threads: int, scheduler: str | None
) -> Iterator[Result]:
    """Yield work(shared, *task) as each task ends. `shared` is sent to each worker of a cluster once."""
    from joblib import Parallel, delayed, parallel_config

    calls = (delayed(work)(shared, *task) for task in tasks)
    if scheduler is None:
        yield from Parallel(threads, backend="threading", batch_size=1, return_as="generator_unordered")(calls)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise TwostageError("--scheduler needs Dask. Install twostage with its `dask` extra.") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TwostageError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError as error:
            raise TwostageError(f"the scheduler at {scheduler} has no workers. Start `dask worker` first.") from error
        try:
            with parallel_config("dask", client=client, scatter=[shared]):
                yield from Parallel(-1, batch_size=1, return_as="generator_unordered")(calls)
        except KilledWorker as error:
            raise TwostageError(f"workers of {scheduler} keep dying, perhaps of memory. A rerun resumes.") from error
