import threading

import pytest

from graphmill.common.threads import in_slices, limit_threads, map_ahead


def test_slices_cover_the_rows_alike_for_any_thread_count():
    seen = []
    for threads in (1, 2, 5):
        with limit_threads(threads):
            seen.append(in_slices(lambda start, stop: (start, stop), 1000, 10**7))
    assert seen[0] == seen[1] == seen[2]
    assert [row for start, stop in seen[0] for row in range(start, stop)] == list(range(1000))


def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_ahead(lambda n: 1 / n, [2, 1, 0, 3], ahead=2))
    with limit_threads(3), pytest.raises(ZeroDivisionError):
        in_slices(lambda start, stop: 1 / (1000 - stop), 1000, 10**7)


def test_map_ahead_is_bounded_and_leaves_no_thread_when_abandoned():
    taken, before = [], threading.active_count()
    results = map_ahead(str, (taken.append(n) or n for n in range(100)), ahead=2)
    assert next(results) == "0"
    results.close()
    assert len(taken) == 3
    assert threading.active_count() == before
