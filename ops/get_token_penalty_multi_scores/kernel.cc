#include <algorithm>
#include <vector>

#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

constexpr float kMasked = -10000.0f;
constexpr float kBanned = -1e10f;

// The store keeps the compiler from fusing the product into a multiply-add, which the contract rules out.
static float RoundedProduct(float left, float right) {
  const volatile float product = left * right;
  return product;
}

void PenalizeLogits(const Tensor& pre_ids, Tensor& logits, const Tensor& penalty_scores, const Tensor& frequency_scores,
                    const Tensor& presence_scores, const Tensor& temperatures, const Tensor& bad_tokens,
                    const Tensor& cur_len, const Tensor& min_len, const Tensor& eos_token_id) {
  const int64_t slots = logits.shape()[0], vocabulary = logits.shape()[1], history_width = pre_ids.shape()[1];
  const int64_t ban_count = bad_tokens.numel(), end_count = eos_token_id.numel();
  const int64_t* history = pre_ids.data<int64_t>();
  float* scores = logits.data<float>();
  const float* penalty = penalty_scores.data<float>();
  const float* frequency = frequency_scores.data<float>();
  const float* presence = presence_scores.data<float>();
  const float* temperature = temperatures.data<float>();
  const int64_t* bans = bad_tokens.data<int64_t>();
  const int64_t* length = cur_len.data<int64_t>();
  const int64_t* shortest = min_len.data<int64_t>();
  const int64_t* ends = eos_token_id.data<int64_t>();

  conformance::Launch(logits, [=] {
    const auto is_token = [=](int64_t id) { return 0 <= id && id < vocabulary; };
    std::vector<int64_t> counts(vocabulary);
    for (int64_t slot = 0; slot < slots; ++slot) {
      float* row = scores + slot * vocabulary;
      std::fill(counts.begin(), counts.end(), 0);
      if (length[slot] >= 0) {
        for (int64_t i = 0; i < history_width; ++i) {
          const int64_t id = history[slot * history_width + i];
          if (is_token(id)) ++counts[id];
        }
        if (length[slot] < shortest[slot]) {
          for (int64_t i = 0; i < end_count; ++i) row[ends[i]] = kMasked;
        }
      }
      for (int64_t token = 0; token < vocabulary; ++token) {
        float score = row[token];
        if (counts[token] != 0) {
          score = score < 0 ? RoundedProduct(score, penalty[slot]) : score / penalty[slot];
          score -= RoundedProduct(static_cast<float>(counts[token]), frequency[slot]);
          score -= presence[slot];
        }
        row[token] = score / temperature[slot];
      }
      for (int64_t i = 0; i < ban_count; ++i) {
        if (is_token(bans[i])) row[bans[i]] = kBanned;
      }
    }
  });
}

PD_BUILD_OP(get_token_penalty_multi_scores)
    .Inputs({"pre_ids", "logits", "penalty_scores", "frequency_scores", "presence_scores", "temperatures", "bad_tokens",
             "cur_len", "min_len", "eos_token_id"})
    .Outputs({"logits_out"})
    .SetInplaceMap({{"logits", "logits_out"}})
    .SetKernelFn(PD_KERNEL(PenalizeLogits));
