#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "../_decode_loop.h"
#include "conformance_sim.h"
#include "paddle/extension.h"

using paddle::Tensor;

void ScheduleBlocks(Tensor& stop_flags, Tensor& seq_lens_this_time, const Tensor& ori_seq_lens_encoder,
                    Tensor& seq_lens_encoder, Tensor& seq_lens_decoder, Tensor& block_tables,
                    Tensor& encoder_block_lens, Tensor& is_block_step, Tensor& step_block_list, Tensor& step_lens,
                    Tensor& recover_block_list, const Tensor& recover_lens, const Tensor& need_block_list,
                    Tensor& need_block_len, Tensor& used_list_len, Tensor& free_list, Tensor& free_list_len,
                    Tensor& input_ids, const Tensor& pre_ids, const Tensor& step_idx, const Tensor& next_tokens,
                    const Tensor& first_token_ids, int block_size, int encoder_decoder_block_num) {
  const int32_t in_use = seq_lens_this_time.numel();
  const auto tables = RowsOf<int32_t>(block_tables);
  const auto prompts = RowsOf<int64_t>(input_ids), histories = RowsOf<int64_t>(pre_ids);
  bool *stopped = stop_flags.data<bool>(), *evicted = is_block_step.data<bool>();
  int32_t *fed = seq_lens_this_time.data<int32_t>(), *encoder = seq_lens_encoder.data<int32_t>();
  int32_t *decoder = seq_lens_decoder.data<int32_t>(), *own = encoder_block_lens.data<int32_t>();
  int32_t *waiting = step_block_list.data<int32_t>(), *waiting_count = step_lens.data<int32_t>();
  int32_t *recovered = recover_block_list.data<int32_t>(), *needy_count = need_block_len.data<int32_t>();
  int32_t *used = used_list_len.data<int32_t>(), *free = free_list.data<int32_t>();
  int32_t* free_count = free_list_len.data<int32_t>();
  const int32_t* prompt_lengths = ori_seq_lens_encoder.data<int32_t>();
  const int64_t *steps = step_idx.data<int64_t>(), *latest = next_tokens.data<int64_t>();
  const int64_t* first = first_token_ids.data<int64_t>();

  conformance::Launch(block_tables, [=] {
    // A queue, where the reference has a stack: the contract leaves the order open.
    std::deque<int32_t> pool(free, free + *free_count);
    const auto release = [&](int32_t slot) {
      for (int32_t n = 0; n < used[slot]; ++n) pool.push_back(std::exchange(tables[slot][own[slot] + n], -1));
    };
    const auto take = [&](int32_t& entry) {
      entry = pool.front();
      pool.pop_front();
    };
    const auto next_entry = [&](int32_t slot) -> int32_t& { return tables[slot][decoder[slot] / block_size]; };

    std::vector<int32_t> running;
    size_t needed = 0;
    for (int32_t slot = 0; slot < in_use; ++slot) {
      if (!stopped[slot]) {
        running.push_back(slot);
        needed += next_entry(slot) < 0;
      } else if (!evicted[slot] && used[slot] > 0) {
        release(slot);
        own[slot] = used[slot] = 0;
      }
    }

    std::stable_sort(running.begin(), running.end(), [&](int32_t a, int32_t b) { return used[a] > used[b]; });
    auto slot = running.begin();
    for (; slot != running.end() && pool.size() < needed; ++slot) {
      release(*slot);
      waiting[(*waiting_count)++] = *slot;
      stopped[*slot] = evicted[*slot] = true;
      fed[*slot] = decoder[*slot] = 0;
    }
    for (; slot != running.end(); ++slot) {
      if (next_entry(*slot) >= 0) continue;
      take(next_entry(*slot));
      ++used[*slot];
    }

    for (int32_t* record = recovered; *waiting_count > 0; ++record) {
      const int32_t back = waiting[*waiting_count - 1];
      const int32_t wanted = used[back] + (used[back] < histories.width / block_size);
      if (pool.size() < static_cast<size_t>(wanted)) break;
      *record = std::exchange(waiting[--*waiting_count], -1);
      used[back] = wanted;
      std::for_each(tables[back] + own[back], tables[back] + own[back] + wanted, take);
      stopped[back] = evicted[back] = false;
      fed[back] = encoder[back] = prompt_lengths[back] + steps[back];
      *std::copy_n(histories[back] + 1, steps[back] - 1, prompts[back] + prompt_lengths[back]) = latest[back];
      prompts[back][0] = first[back];
    }
    *needy_count = 0;
    *free_count = std::copy(pool.begin(), pool.end(), free) - free;
  });
}

PD_BUILD_OP(step_paddle)
    .Inputs({"stop_flags", "seq_lens_this_time", "ori_seq_lens_encoder", "seq_lens_encoder", "seq_lens_decoder",
             "block_tables", "encoder_block_lens", "is_block_step", "step_block_list", "step_lens",
             "recover_block_list", "recover_lens", "need_block_list", "need_block_len", "used_list_len", "free_list",
             "free_list_len", "input_ids", "pre_ids", "step_idx", "next_tokens", "first_token_ids"})
    .Attrs({"block_size: int", "encoder_decoder_block_num: int"})
    .Outputs({"stop_flags_out", "seq_lens_this_time_out", "seq_lens_encoder_out", "seq_lens_decoder_out",
              "block_tables_out", "encoder_block_lens_out", "is_block_step_out", "step_block_list_out", "step_lens_out",
              "recover_block_list_out", "need_block_len_out", "used_list_len_out", "free_list_out", "free_list_len_out",
              "input_ids_out"})
    .SetInplaceMap({{"stop_flags", "stop_flags_out"}, {"seq_lens_this_time", "seq_lens_this_time_out"},
                    {"seq_lens_encoder", "seq_lens_encoder_out"}, {"seq_lens_decoder", "seq_lens_decoder_out"},
                    {"block_tables", "block_tables_out"}, {"encoder_block_lens", "encoder_block_lens_out"},
                    {"is_block_step", "is_block_step_out"}, {"step_block_list", "step_block_list_out"},
                    {"step_lens", "step_lens_out"}, {"recover_block_list", "recover_block_list_out"},
                    {"need_block_len", "need_block_len_out"}, {"used_list_len", "used_list_len_out"},
                    {"free_list", "free_list_out"}, {"free_list_len", "free_list_len_out"},
                    {"input_ids", "input_ids_out"}})
    .SetKernelFn(PD_KERNEL(ScheduleBlocks));
