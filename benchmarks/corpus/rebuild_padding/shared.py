"""What the correct and the faulty `rebuild_padding` kernels are built from."""


def bounds(cu_seqlens):
    offsets = cu_seqlens.long()
    return offsets[:-1], offsets[1:]


def gather(hidden, rows, live):
    out = hidden.new_zeros((rows.numel(), hidden.shape[1]))
    out[live] = hidden[rows[live]]
    return out
