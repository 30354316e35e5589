"""Two ops of a small scheduler. Like a vendor's code for the CPU, they trust their inputs."""


def schedule(table, held, free, free_len, waiting, waiting_len, parked, lengths, block):
    """Take back the blocks of idle slots. Give one to each slot that needs it, or park that slot."""
    for slot in range(len(held)):
        if not lengths[slot]:
            for column in range(held[slot]):
                free[free_len[0]], table[slot, column] = table[slot, column], -1
                free_len[0] += 1
            held[slot] = 0
    for slot in range(len(held)):
        if lengths[slot] > held[slot] * block and free_len[0]:
            free_len[0] -= 1
            table[slot, held[slot]] = free[free_len[0]]
            held[slot] += 1
        elif lengths[slot] > held[slot] * block:
            waiting[waiting_len[0]], parked[slot], lengths[slot] = slot, True, 0
            waiting_len[0] += 1


def commit(last, lengths, parked, offsets, tokens, count):
    for slot in range(count):
        if offsets[slot + 1] > offsets[slot] and not parked[slot]:
            last[slot] = tokens[offsets[slot + 1] - 1]
            lengths[slot] += offsets[slot + 1] - offsets[slot]
