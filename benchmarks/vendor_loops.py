"""The baseline for inputs and references: NumPy's own generators, and a loop over positions or blocks."""

import numpy as np

from conformance.model.argument import Role


def inputs(op, case):
    generator, sizes = np.random.default_rng(0), case.params
    arguments = {}
    for tensor in (tensor for tensor in op.tensors if tensor.role is not Role.OUT):
        dtype = op.dtype_for(tensor, sizes)
        bound = 128 if dtype == np.int8 else 1
        arguments[tensor.name] = generator.uniform(-bound, bound, tensor.shape_for(sizes)).astype(dtype)
    table = arguments["block_table"]
    table[...] = np.resize(generator.permutation(sizes["NB"]), table.shape)
    return arguments | {"lengths": sizes.get("act_seq") or [sizes["len"]] * len(table), "sizes": sizes}


def paged_attention(query, key_cache, value_cache, block_table, lengths, sizes, **_):
    outputs = []
    for row, length, blocks in zip(query, lengths, block_table, strict=True):
        keys, values = [], []
        for position in range(length):
            block, slot = blocks[position // sizes["BS"]], position % sizes["BS"]
            keys.append(key_cache[block, slot])
            values.append(value_cache[block, slot])
        keys, values = (np.repeat(np.stack(x).astype(np.float32), sizes["G"], axis=1) for x in (keys, values))
        scores = np.einsum("hd,phd->hp", row.astype(np.float32), keys) * 0.38888
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        outputs.append(np.einsum("hp,phd->hd", weights / weights.sum(axis=1, keepdims=True), values))
    return outputs


def lightning_indexer(query, q_scale, key, k_scale, weights, block_table, lengths, sizes, **_):
    outputs = []
    for row, heads in enumerate(query.astype(np.float32)):
        sequence, factors, scores = row // sizes["S1"], (q_scale[row] * weights[row]).astype(np.float32), []
        for block in block_table[sequence, : -(-lengths[sequence] // sizes["BS"])]:
            terms = (np.maximum(heads @ key[block, :, 0].T.astype(np.float32), 0) / 2048).astype(np.float16)
            scores.append(factors @ terms.astype(np.float32) * k_scale[block, :, 0])
        outputs.append(np.argsort(-np.concatenate(scores)[: lengths[sequence]])[: sizes["K"]])
    return outputs
