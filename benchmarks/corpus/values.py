"""Plain values for the example calls."""

import numpy as np


class Values:
    """Draws from one stream of random 64-bit words, from word `start` on.

    The first 32-bit draw takes the upper half of word `spare`, if that is given. An example's values decide its varied
    cases, so these two numbers keep its scores comparable. A new example needs neither.
    """

    def __init__(self, start=0, spare=None):
        words = np.random.PCG64(0).advance(start)
        if spare is not None:
            words.state |= {"has_uint32": 1, "uinteger": np.random.PCG64(0).advance(spare).random_raw() >> 32}
        self._random = np.random.Generator(words)

    def normal(self, *shape, dtype=np.float16):
        return self._random.standard_normal(shape).astype(dtype)

    def uniform(self, low, high, *shape, dtype=np.float32):
        return self._random.uniform(low, high, shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int32):
        return self._random.integers(low, high + 1, shape).astype(dtype)

    def tokens(self, *shape, vocabulary=1000):
        return self.integers(0, vocabulary - 1, *shape, dtype=np.int64)

    def flags(self, *shape):
        return self._random.random(shape) < 0.3

    def block_table(self, lengths, block, width, blocks):
        table = self._random.permutation(blocks)[: len(lengths) * width].reshape(-1, width).astype(np.int32)
        return np.where(np.arange(width) * block < lengths[:, None], table, np.int32(-1))
