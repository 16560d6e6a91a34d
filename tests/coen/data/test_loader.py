import numpy as np

from coen.data.images import decode
from coen.data.loader import decode_batches, prefetched
from tests.samples import data_of, digits


def test_prefetching_keeps_the_order_and_reads_one_batch_ahead():
    source = iter(range(10))
    batches = prefetched(str, source, 3)
    assert next(batches) == ("0", "1", "2")
    assert next(source) == 6
    assert list(batches) == [("3", "4", "5"), ("7", "8", "9")]


def test_a_file_that_cannot_be_decoded_fails_alone():
    a, b = data_of(digits("01", 1))
    first, second = decode_batches({"junk": b"x", "a": a, "b": b, "empty": b""}.items(), 8, 3)
    assert (first.items, first.attempted, second.items, second.attempted) == (["a", "b"], 3, [], 1)
    assert np.array_equal(first.pixels, [decode(a, 8), decode(b, 8)])
    failures = [(name, reason[:12]) for name, reason in first.failures + second.failures]
    assert failures == [("junk", "Not an image"), ("empty", "The image is")]
