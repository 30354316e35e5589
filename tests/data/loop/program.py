"""Requests are short up to step 30, and then exhaust the pool. Tokens pass 16 bits from step 70."""

import sys

import numpy as np
import scheduler

rng = np.random.default_rng(int(sys.argv[1]))
table, held, lengths, last = np.full((4, 16), -1), np.zeros(4, int), np.zeros(4, int), np.zeros(4, int)
free, free_len, waiting, waiting_len = np.arange(14), np.array([14]), np.full(4, -1), np.array([0])
parked = np.zeros(4, bool)
for step in range(1, 81):
    lengths[(lengths == 0) & ~parked & (held == 0)] = 1
    lengths[lengths > (8 if step <= 30 else 40)] = 0
    if step % 6 == 0:
        parked[:], waiting[:], waiting_len[0] = False, -1, 0
    scheduler.schedule(table, held, free, free_len, waiting, waiting_len, parked, lengths, 4)
    if parked.any():
        print("parked", step)
    offsets, tokens = np.append(0, np.cumsum(rng.integers(1, 4, 4) * (lengths > 0))), np.full(12, -1)
    tokens[: offsets[-1]] = rng.integers(0, 1 << 16, offsets[-1]) + (step >= 70) * (1 << 16)
    scheduler.commit(last, lengths, parked, offsets, tokens, 4)
