#include <vector>

#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

std::vector<Tensor> PackTokens(const Tensor& input_ids, const Tensor& seq_len,
                               const paddle::optional<Tensor>& draft_tokens,
                               const paddle::optional<Tensor>& seq_lens_encoder, int64_t cpu_token_num) {
  PD_CHECK(!draft_tokens && !seq_lens_encoder, "draft_tokens and seq_lens_encoder must be None");
  const int64_t in_use = seq_len.numel(), width = input_ids.shape()[1];
  Tensor x_remove_padding = paddle::empty({cpu_token_num}, paddle::DataType::INT64, input_ids.place());
  Tensor batch_id_per_token = paddle::empty({cpu_token_num}, paddle::DataType::INT32, input_ids.place());
  Tensor cu_seqlens_q = paddle::empty({in_use + 1}, paddle::DataType::INT32, input_ids.place());
  Tensor cu_seqlens_k = paddle::empty({in_use + 1}, paddle::DataType::INT32, input_ids.place());
  const int64_t* inputs = input_ids.data<int64_t>();
  const int32_t* lengths = seq_len.data<int32_t>();
  int64_t* packed = x_remove_padding.data<int64_t>();
  int32_t* owners = batch_id_per_token.data<int32_t>();
  int32_t* query_starts = cu_seqlens_q.data<int32_t>();
  int32_t* key_starts = cu_seqlens_k.data<int32_t>();

  conformance::Launch(input_ids, [=] {
    int32_t total = query_starts[0] = key_starts[0] = 0;
    for (int32_t slot = 0; slot < in_use; ++slot) {
      for (int32_t column = 0; column < lengths[slot]; ++column, ++total) {
        packed[total] = inputs[slot * width + column];
        owners[total] = slot;
      }
      query_starts[slot + 1] = key_starts[slot + 1] = total;
    }
  });
  return {x_remove_padding, batch_id_per_token, cu_seqlens_q, cu_seqlens_k};
}

PD_BUILD_OP(get_padding_offset)
    .Inputs({"input_ids", "seq_len", paddle::Optional("draft_tokens"), paddle::Optional("seq_lens_encoder")})
    .Attrs({"cpu_token_num: int64_t"})
    .Outputs({"x_remove_padding", "batch_id_per_token", "cu_seqlens_q", "cu_seqlens_k"})
    .SetKernelFn(PD_KERNEL(PackTokens));

std::vector<Tensor> PackTokensWithOffsets(const Tensor& input_ids, const Tensor& cum_offsets, const Tensor& token_num,
                                          const Tensor& seq_len) {
  const int64_t in_use = seq_len.numel(), total = *token_num.copy_to(paddle::CPUPlace(), true).data<int64_t>();
  std::vector<Tensor> outputs = PackTokens(input_ids, seq_len, paddle::none, paddle::none, total);
  Tensor cum_offsets_out = paddle::empty({in_use}, paddle::DataType::INT32, input_ids.place());
  const int32_t* through = cum_offsets.data<int32_t>();
  int32_t* before = cum_offsets_out.data<int32_t>();

  conformance::Launch(input_ids, [=] {
    for (int64_t slot = 0; slot < in_use; ++slot) before[slot] = slot == 0 ? 0 : through[slot - 1];
  });
  outputs.insert(outputs.begin() + 1, cum_offsets_out);
  return outputs;
}

PD_BUILD_OP(get_padding_offset_cum_offsets)
    .Inputs({"input_ids", "cum_offsets", "token_num", "seq_len"})
    .Outputs({"x_remove_padding", "cum_offsets_out", "batch_id_per_token", "cu_seqlens_q", "cu_seqlens_k"})
    .SetKernelFn(PD_KERNEL(PackTokensWithOffsets));
