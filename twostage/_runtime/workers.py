"""Running tasks on this machine's threads or on a Dask cluster."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from twostage.errors import ArgumentError, TwostageError
from twostage.version import VERSION

_CONNECT_SECONDS = 15


class Pool:
    """Threads of this machine."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def share(self, value: Any) -> None:
        """Give every worker a value that many tasks take. Threads have it already."""

    def release(self) -> None:
        """Let the workers drop every value that was shared."""

    def run[Result](self, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """Yield work(*task) as each task ends."""
        if self.threads == 1:
            yield from (work(*task) for task in tasks)
            return
        from joblib import Parallel, delayed

        parallel = Parallel(self.threads, backend="threading", batch_size=1, return_as="generator_unordered")
        yield from parallel(delayed(work)(*task) for task in tasks)


class _Cluster(Pool):
    """The threads of a Dask cluster's workers."""

    def __init__(self, client: Any) -> None:
        super().__init__(sum(client.nthreads().values()))
        self._client = client
        # By id. Each value is kept beside its future, so that no other object can take its id.
        self._shared: dict[int, tuple[Any, Any]] = {}

    def share(self, value: Any) -> None:
        self._shared[id(value)] = value, self._client.scatter([value], broadcast=True, hash=False)[0]

    def release(self) -> None:
        self._shared.clear()

    def run[Result](self, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        from distributed import as_completed

        running = as_completed(loop=self._client.loop)
        for task in tasks:
            arguments = [self._shared[id(value)][1] if id(value) in self._shared else value for value in task]
            running.add(self._client.submit(work, *arguments, pure=False))
            # Two tasks for each thread keep the workers busy, and keep the tasks in the order given.
            if running.count() >= 2 * self.threads:
                yield next(running).result()
        yield from (future.result() for future in running)


def _require_workers(client: Any, scheduler: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError as error:
        raise TwostageError(f"the scheduler at {scheduler} has no workers. Start `dask worker` first.") from error
    for worker, version in client.run(pkgutil.resolve_name, "twostage.version:VERSION", on_error="return").items():
        if version != VERSION and isinstance(version, str | ImportError):
            has = f"twostage {version}" if isinstance(version, str) else f"no working twostage ({version})"
            raise TwostageError(f"the worker at {worker} has {has}. Install twostage {VERSION} there, and restart it.")


@contextmanager
def workers(threads: int, scheduler: str | None) -> Iterator[Pool]:
    """Yield the cluster at `scheduler` or, without one, so many threads of this machine."""
    if scheduler is None:
        yield Pool(threads)
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise TwostageError("--scheduler needs Dask. Install twostage with its `dask` extra.") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"no Dask scheduler answers at {scheduler}: {error}", "scheduler") from error
    with client:
        _require_workers(client, scheduler)
        try:
            yield _Cluster(client)
        except KilledWorker as error:
            raise TwostageError(f"workers of {scheduler} keep dying, perhaps of memory. A rerun resumes.") from error
