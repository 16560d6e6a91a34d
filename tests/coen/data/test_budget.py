import time
from concurrent.futures import ThreadPoolExecutor

from coen.data.budget import Budget


def test_threads_never_hold_more_than_their_shared_budget():
    budget, held, peaks = Budget(10), [], []

    def use(amount):
        with budget.take(amount):
            held.append(amount)
            peaks.append(sum(held))
            time.sleep(0.005)
            held.remove(amount)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, [3, 10, 4, 1, 7, 2] * 5))
    assert max(peaks) == 10
