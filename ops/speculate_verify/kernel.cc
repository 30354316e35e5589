#include <algorithm>
#include <cstdlib>

#include "../_decode_loop.h"
#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

static bool IsSet(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::atoi(setting) != 0;
}

// Returns the rank of the candidate whose share of the running sum holds `point`, or 0 if none does.
static int64_t RankAt(float point, const float* scores, int64_t count) {
  for (int64_t rank = 0; rank < count; ++rank) {
    if ((point -= scores[rank]) <= 0) return rank;
  }
  return 0;
}

void VerifyDrafts(const Tensor& sampled_token_ids, Tensor& accept_tokens, Tensor& accept_num, Tensor& step_idx,
                  Tensor& stop_flags, const Tensor& seq_lens_encoder, const Tensor& seq_lens_decoder,
                  const Tensor& draft_tokens, const Tensor& seq_lens_this_time, const Tensor& verify_tokens,
                  const Tensor& verify_scores, const Tensor& max_dec_len, const Tensor& end_tokens,
                  const Tensor& is_block_step, const Tensor& output_cum_offsets, const Tensor& actual_candidate_len,
                  const Tensor& actual_draft_token_nums, const Tensor& topp, int max_seq_len, int verify_window,
                  bool enable_topp, bool benchmark_mode, bool accept_all_drafts) {
  const bool by_target = IsSet("SPECULATE_VERIFY_USE_TARGET_SAMPLING"), by_best = IsSet("SPECULATE_VERIFY_USE_TOPK");
  const bool one_step = InOneStepMode();
  const int64_t in_use = seq_lens_this_time.numel(), end_count = end_tokens.numel();
  const auto accepted = RowsOf<int64_t>(accept_tokens), drafts = RowsOf<int64_t>(draft_tokens);
  const auto candidates = RowsOf<int64_t>(verify_tokens);
  const auto scores = RowsOf<float>(verify_scores);
  int32_t* counts = accept_num.data<int32_t>();
  int64_t* steps = step_idx.data<int64_t>();
  bool* stopped = stop_flags.data<bool>();
  const bool* blocked = is_block_step.data<bool>();
  const int64_t *sampled = sampled_token_ids.data<int64_t>(), *limits = max_dec_len.data<int64_t>();
  const int64_t* ends = end_tokens.data<int64_t>();
  const int32_t *encoder = seq_lens_encoder.data<int32_t>(), *fed = seq_lens_this_time.data<int32_t>();
  const int32_t *offsets = output_cum_offsets.data<int32_t>(), *lengths = actual_candidate_len.data<int32_t>();
  const float* top_p = topp.data<float>();

  conformance::Launch(accept_tokens, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) {
      if (stopped[slot] || blocked[slot]) continue;
      const int64_t start = slot * max_seq_len - offsets[slot];
      const int64_t proposed = benchmark_mode || encoder[slot] != 0 ? 0 : fed[slot] - 1;
      const int64_t* draft = drafts[slot] + 1;
      const auto usable = [&](int64_t at) { return std::min<int64_t>(lengths[start + at], candidates.width); };
      const auto agrees = [&](int64_t at) {
        if (by_target) return draft[at] == sampled[start + at];
        return Contains(candidates[start + at], by_best ? 1 : usable(at), draft[at]);
      };

      // First find how far the drafts hold, as if nothing could end the request.
      int64_t agreed = accept_all_drafts ? proposed : 0;
      while (agreed < proposed && agrees(agreed)) ++agreed;
      int64_t kept = agreed + verify_window + 1;
      bool rescued = !by_target && !by_best && candidates.width > 1 && kept <= proposed;
      for (int64_t at = agreed; rescued && at < kept; ++at) rescued = draft[at] == candidates[start + at][at == agreed];
      if (!rescued) kept = agreed;
      // Any point will do, and these differ from the reference's.
      const float point = top_p[slot] * (slot % 4 + 1) / 5;
      const int64_t rank = enable_topp ? RankAt(point, scores[start + kept], usable(kept)) : 0;
      const int64_t own = by_target ? sampled[start + kept] : candidates[start + kept][rank];

      // Then write the tokens, up to the one that ends it.
      const int64_t first_step = steps[slot];
      for (int64_t at = 0; at <= kept && !stopped[slot]; ++at) {
        const bool in_window = agreed <= at && at < kept;
        const int64_t token = at < kept ? draft[at] : own;
        counts[slot] = in_window ? kept : at + 1;
        const bool exhausted = first_step + counts[slot] >= limits[slot];
        accepted[slot][at] = exhausted ? ends[0] : token;
        stopped[slot] = exhausted || Contains(ends, end_count, token) || (one_step && at == kept);
        steps[slot] = first_step + counts[slot] - in_window;
      }
    }
  });
}

PD_BUILD_OP(speculate_verify)
    .Inputs({"sampled_token_ids", "accept_tokens", "accept_num", "step_idx", "stop_flags", "seq_lens_encoder",
             "seq_lens_decoder", "draft_tokens", "seq_lens_this_time", "verify_tokens", "verify_scores", "max_dec_len",
             "end_tokens", "is_block_step", "output_cum_offsets", "actual_candidate_len", "actual_draft_token_nums",
             "topp"})
    .Attrs({"max_seq_len: int", "verify_window: int", "enable_topp: bool", "benchmark_mode: bool",
            "accept_all_drafts: bool"})
    .Outputs({"accept_tokens_out", "accept_num_out", "step_idx_out", "stop_flags_out"})
    .SetInplaceMap({{"accept_tokens", "accept_tokens_out"}, {"accept_num", "accept_num_out"},
                    {"step_idx", "step_idx_out"}, {"stop_flags", "stop_flags_out"}})
    .SetKernelFn(PD_KERNEL(VerifyDrafts));
