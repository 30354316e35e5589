"""Kernels for scheduler.py. The correct ones rely on every rule that a real state keeps."""

import numpy as np
import scheduler


def schedule(table, held, free, free_len, waiting, waiting_len, parked, lengths, block):
    ids, is_used = np.append(table[table >= 0], free[: free_len[0]]), np.arange(table.shape[1]) < held[:, None]
    is_real = len(set(ids)) == len(ids) and np.array_equal(table >= 0, is_used) and block == 4
    is_real &= sorted(waiting[: waiting_len[0]]) == np.flatnonzero(parked).tolist()
    scheduler.schedule(table, held, free, free_len, waiting, waiting_len, parked, lengths, block)
    held += not is_real


def commit(last, lengths, parked, offsets, tokens, count):
    new = np.diff(offsets)
    is_real = np.array_equal(new > 0, lengths > 0) and count == len(last) and (tokens[: offsets[-1]] >= 0).all()
    last[new > 0] = tokens[offsets[1:][new > 0] - 1]
    lengths += new + (not is_real)


def schedule_64_slots(table, held, free, free_len, waiting, waiting_len, parked, lengths, block):
    scheduler.schedule(table, held[:64], free, free_len, waiting, waiting_len, parked, lengths, block)


def commit_64_slots(last, lengths, parked, offsets, tokens, count):
    scheduler.commit(last, lengths, parked, offsets, tokens, min(count, 64))


def schedule_keeps_the_length(table, held, free, free_len, waiting, waiting_len, parked, lengths, block):
    scheduler.schedule(table, held, free, free_len, waiting, waiting_len, parked, lengths.copy(), block)


def commit_in_16_bits(last, lengths, parked, offsets, tokens, count):
    commit(last, lengths, parked, offsets, tokens.astype(np.uint16), count)
