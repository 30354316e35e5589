import numpy as np

from conformance import In, InOut, Size, float32, int64, op

from .._fastdeploy import implementations
from .inputs import inputs

MASKED = -10_000.0
BANNED = -1e10


@op(
    sizes={"B": Size(1, 640), "V": Size(1), "H": Size(1), "W": Size(1, stretch=4200), "E": Size(1, stretch=1300)},
    tags=["columns"],
    inputs=inputs,
    cases=[
        {"B": 12, "V": 9, "H": 66_000},
        {"B": 24, "V": 11, "H": 2100},
        {"B": 4, "V": 66_000, "H": 40, "W": 9, "E": 5},
        {"B": 9, "V": 4100, "H": 1100, "W": 1100, "E": 300},
    ],
    production=[{"B": 64, "V": 103_424, "H": 8192, "W": 1, "E": 2}],
    work="B * (4 * V + H + W + E)",
    implementations=implementations("get_token_penalty_multi_scores", revision="26ce68faea4a", takes_cpu_tensors=False),
)
def get_token_penalty_multi_scores(
    pre_ids: In[int64, "B", "H"],
    logits: InOut[float32, "B", "V"],
    penalty_scores: In[float32, "B"],
    frequency_scores: In[float32, "B"],
    presence_scores: In[float32, "B"],
    temperatures: In[float32, "B"],
    bad_tokens: In[int64, "W"],
    cur_len: In[int64, "B"],
    min_len: In[int64, "B"],
    eos_token_id: In[int64, "E"],
) -> None:
    """Apply minimum-length masking, repetition penalties, temperature and a ban list to logits."""
    vocabulary = logits.shape[1]
    started = cur_len >= 0
    logits[np.ix_(started & (cur_len < min_len), eos_token_id)] = MASKED
    counted = started[:, None] & (pre_ids >= 0) & (pre_ids < vocabulary)
    counts = np.zeros(logits.shape, np.int64)
    np.add.at(counts, (np.nonzero(counted)[0], pre_ids[counted]), 1)
    slots, tokens = np.nonzero(counts)
    seen, penalty, count = logits[slots, tokens], penalty_scores[slots], counts[slots, tokens].astype(logits.dtype)
    scaled = np.where(np.signbit(seen), seen * penalty, seen / penalty)
    logits[slots, tokens] = scaled - count * frequency_scores[slots] - presence_scores[slots]
    logits /= temperatures[:, None]
    logits[:, bad_tokens[(bad_tokens >= 0) & (bad_tokens < vocabulary)]] = BANNED
