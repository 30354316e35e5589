"""The vectorised update that the model-written `speculate_update_v3` kernels are built from."""

import numpy as np


def update(*, all_accepted=np.equal, **tensors):
    """Masked stores over all the slots in use at once."""
    used, allocated = len(tensors["seq_lens_this_time"]), len(tensors["stop_flags"])

    def slots(name):
        return tensors[name].reshape(-1)[:used]

    enc, dec, drafted = map(slots, ("seq_lens_encoder", "seq_lens_decoder", "actual_draft_token_nums"))
    accepted, stopped, live = slots("accept_num"), slots("stop_flags"), ~slots("is_block_step")
    drafts = tensors["draft_tokens"]

    longer, shorter = np.minimum(drafted + 2, drafts.shape[1] - 1), np.maximum(drafted - 1, 1)
    adapts = live & (enc == 0) & (slots("seq_lens_this_time") > 1)
    np.copyto(drafted, np.where(all_accepted(accepted, drafted + 1), longer, shorter), where=adapts)
    np.copyto(dec, np.where(stopped, 0, dec + np.where(enc != 0, enc, accepted)), where=live)
    enc[live] = 0
    running = np.flatnonzero(live & ~stopped)
    drafts[running, 0] = tensors["accept_tokens"][running, accepted[running] - 1]
    tensors["not_need_stop"][...] = np.count_nonzero(live & stopped) + allocated - used < tensors["stop_nums"].item()
