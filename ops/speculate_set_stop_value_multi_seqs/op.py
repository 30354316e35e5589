from typing import Any

from conformance import In, InOut, Size, Unused, bool_, int32, int64, op

from .._fastdeploy import implementations
from .inputs import inputs, inputs_per_slot

SPACE: dict[str, Any] = {
    "sizes": {
        "B": Size(1, stretch=4200),
        "S": Size(1, stretch=1300),
        "M": Size(1, stretch=1300),
        "E": Size(1, stretch=33),
    },
    "tags": ["columns"],
    # A long sequence hits only in a long text, and a far position or table row only with enough slots to try it.
    "cases": [
        *({"B": 40, "T": 6, "H": M + 30, "S": 6, "M": M} for M in (9, 17, 33, 65, 129, 257, 300)),
        *({"B": 40, "T": 4, "H": 12, "S": S, "M": 4} for S in (33, 65, 300)),
        {"B": 24, "T": 300, "H": 20, "S": 3, "M": 40},
        {"B": 12, "T": 4, "H": 66_000, "S": 3, "M": 3},
    ],
    "production": [{"B": 256, "T": 6, "H": 8192, "S": 5, "M": 8, "E": 2}],
    "work": "B * S * (T + 2) * (M + 16)",
}


@op(
    **SPACE,
    inputs=inputs,
    implementations=implementations(
        "speculate_set_stop_value_multi_seqs", revision="9ba1d4166915", takes_cpu_tensors=True
    ),
)
def speculate_set_stop_value_multi_seqs(
    accept_tokens: InOut[int64, "B", "T"],
    accept_num: InOut[int32, "B"],
    pre_ids: In[int64, "B", "H"],
    step_idx: In[int64, "B"],
    stop_flags: InOut[bool_, "B"],
    seq_lens: In[int32, "B", Unused],
    stop_seqs: In[int64, "S", "M"],
    stop_seqs_len: In[int32, "S"],
    end_ids: In[int64, "E"],
) -> None:
    """Stop a request, and cut its accepted tokens short, where a stop sequence has appeared."""
    sequences = [row[:length].tolist() for row, length in zip(stop_seqs, stop_seqs_len, strict=False) if length > 0]
    for slot in (~stop_flags).nonzero()[0]:
        accepted = int(accept_num[slot])
        earlier = int(step_idx[slot]) - accepted
        text = pre_ids[slot, 1 : earlier + 1].tolist() + accept_tokens[slot].tolist()
        # Where the text is too short, the slice is too, even though its start wraps.
        hits = (
            cut
            for sequence in sequences
            for cut in range(accepted)
            if text[earlier + cut - len(sequence) : earlier + cut] == sequence
        )
        if (hit := next(hits, None)) is not None:
            accept_tokens[slot, hit] = end_ids[0]
            accept_num[slot] = hit + 1
            stop_flags[slot] = True


@op(
    name="speculate_set_stop_value_multi_seqs.per_slot",
    **SPACE,
    inputs=inputs_per_slot,
    implementations=implementations(
        "speculate_set_stop_value_multi_seqs.per_slot", revision="39d329f265fa", takes_cpu_tensors=True
    ),
)
def with_sequences_per_slot(
    accept_tokens: InOut[int64, "B", "T"],
    accept_num: InOut[int32, "B"],
    token_ids_all: In[int64, "B", "H"],
    prompt_lens: In[int64, "B"],
    step_idx: In[int64, "B"],
    stop_flags: In[bool_, "B"],
    seq_lens: In[int32, "B", Unused],
    stop_seqs: In[int64, "B", "S", "M"],
    stop_seqs_len: In[int32, "B", "S"],
    end_ids: In[int64, "E"],
    min_tokens: In[int64, "B"],
) -> None:
    """Cut a request's accepted tokens short where one of its own stop sequences has appeared after its prompt.

    The sequences take turns: each sees the end tokens that earlier ones wrote, and the last hit sets the count.
    """
    for slot in (~stop_flags).nonzero()[0]:
        accepted, prompt, earlier = int(accept_num[slot]), int(prompt_lens[slot]), int(step_idx[slot])
        if earlier + accepted < int(min_tokens[slot]):
            continue
        text = token_ids_all[slot, prompt : prompt + earlier].tolist() + accept_tokens[slot].tolist()
        for row in (stop_seqs_len[slot] > 0).nonzero()[0]:
            sequence = stop_seqs[slot, row, : stop_seqs_len[slot, row]].tolist()
            # The history's own end counts even when nothing was accepted.
            for cut in range(max(accepted, 1)):
                if text[earlier + cut - len(sequence) : earlier + cut] == sequence:
                    text[earlier + cut] = accept_tokens[slot, cut] = end_ids[0]
                    accept_num[slot] = cut + 1
                    break
