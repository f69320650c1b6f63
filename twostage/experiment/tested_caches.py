"""Which of several test caches goes with each cache."""

from collections.abc import Sequence

from twostage._runtime.messages import listed, log
from twostage.errors import TwostageError
from twostage.evaluation.pairing import is_imported
from twostage.formats.cache import Cache


def _test_for(cache: Cache, caches: Sequence[Cache], tests: Sequence[Cache]) -> int:
    """Return which of the tests has a cache's features. One that was made in just the same way comes first."""
    fitting = [at for at, test in enumerate(tests) if cache.embedder.matches(test.embedder)]
    fitting = [at for at in fitting if tests[at].embedder == cache.embedder] or fitting
    if not fitting:
        raise TwostageError(
            f"no test cache has the features of {cache.path}, which are {cache.embedder}. "
            f"Give one --test for each cache. {cache.embedder.how_to_match(cache.path)}"
        )
    alike = [own for own in caches if own.embedder == cache.embedder]
    if len(fitting) == 1 and (len(alike) == 1 or not is_imported(cache)):
        return fitting[0]
    if len(fitting) != len(alike):
        raise TwostageError(
            f"{listed([str(own.path) for own in (*alike, *(tests[at] for at in fitting))])} all hold {cache.embedder}, "
            "so there is no telling which test cache is whose. Give one --test for each cache, in the same order."
        )
    chosen = fitting[alike.index(cache)]
    log.warning(f"Several caches hold {cache.embedder}. By their order, {tests[chosen].path} tests {cache.path}.")
    return chosen


def tests_in_order(caches: Sequence[Cache], tests: Sequence[Cache]) -> list[int]:
    """Return which of the tests goes with each cache."""
    order = [_test_for(cache, caches, tests) for cache in caches]
    if spare := [test for at, test in enumerate(tests) if at not in order]:
        raise TwostageError(f"{spare[0].path} holds features from {spare[0].embedder}, and no cache does. Omit it.")
    return order
