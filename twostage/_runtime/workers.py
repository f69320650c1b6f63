"""Running tasks through joblib, on this machine's threads or on a Dask cluster."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from twostage.errors import TwostageError
from twostage.version import VERSION

Result = TypeVar("Result")
_CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Pool:
    """Threads that run tasks, here or on a cluster."""

    threads: int
    backend: Any = "threading"
    share: Callable[[Any], None] = lambda value: None
    """Sends a value to each worker now, so that tasks which name it carry no copy."""

    def run(self, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """Yield work(*task) as each task ends."""
        from joblib import Parallel, delayed

        parallel = Parallel(self.threads, backend=self.backend, batch_size=1, return_as="generator_unordered")
        yield from parallel(delayed(work)(*task) for task in tasks)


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
    from joblib import parallel_config

    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise TwostageError("--scheduler needs Dask. Install twostage with its `dask` extra.") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TwostageError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client, parallel_config("dask", client=client) as config:
        _require_workers(client, scheduler)
        backend, shared = config["backend"], []

        def share(value: Any) -> None:
            # What joblib's own `scatter` does at the start. It knows a value by its id, so the value must stay alive.
            shared.append(value)
            backend.data_futures[id(value)] = client.scatter([value], broadcast=True, hash=False)[0]

        try:
            yield Pool(sum(client.nthreads().values()), backend, share)
        except KilledWorker as error:
            raise TwostageError(f"workers of {scheduler} keep dying, perhaps of memory. A rerun resumes.") from error
