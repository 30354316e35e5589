// In every kernel, the second dimension counts the query's rows.

float round_to_half(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return vload_half(0, (const half*)&bits);
}

int visible_count(__global const int* lengths, long row, int tokens) {
  return lengths[row / tokens] - (tokens - 1 - row % tokens);
}

__kernel void weigh_heads(__global const half* q_scale, __global const half* weights, __global float* head_weights,
                          const int heads) {
  if (get_global_id(0) >= heads) return;
  const long index = get_global_id(1) * heads + get_global_id(0);
  head_weights[index] = round_to_half(vload_half(index, q_scale) * vload_half(index, weights));
}

__kernel void score_positions(__global const char* query, __global const float* head_weights,
                              __global const char* key_cache, __global const half* k_scale,
                              __global const int* lengths, __global const int* block_table, __global float* scores,
                              const int tokens, const int heads, const int head_size, const int block_size,
                              const int table_width) {
  const int position = get_global_id(0);
  const long row = get_global_id(1);
  if (position >= visible_count(lengths, row, tokens)) return;
  const long block = block_table[row / tokens * table_width + position / block_size];
  const long slot = block * block_size + position % block_size;
  __global const char* key = key_cache + slot * head_size;
  float sum = 0;
  for (long head = row * heads; head < (row + 1) * heads; ++head) {
    int product = 0;
    for (int i = 0; i < head_size; ++i) product += query[head * head_size + i] * key[i];
    sum += head_weights[head] * round_to_half(max(product, 0) * 0x1p-11f);
  }
  scores[row * table_width * block_size + position] = sum * vload_half(slot, k_scale);
}

// Put `position` into the heap at `node` or below, keeping the lowest score on top.
void sift_down(__global int* heap, int size, int node, int position, __global const float* scores) {
  for (int child = 2 * node + 1; child < size; node = child, child = 2 * node + 1) {
    if (child + 1 < size && scores[heap[child + 1]] < scores[heap[child]]) ++child;
    if (scores[position] <= scores[heap[child]]) break;
    heap[node] = heap[child];
  }
  heap[node] = position;
}

// The output row is the heap, so the picks come out in no sorted order.
__kernel void select_best(__global const float* all_scores, __global const int* lengths, __global int* picks,
                          const int tokens, const int capacity, const int wanted) {
  const long row = get_global_id(1);
  __global const float* scores = all_scores + row * capacity;
  __global int* heap = picks + row * wanted;
  const int visible = visible_count(lengths, row, tokens), size = min(wanted, visible);
  for (int position = size - 1; position >= 0; --position) sift_down(heap, size, position, position, scores);
  for (int position = size; position < visible; ++position) {
    if (scores[position] > scores[heap[0]]) sift_down(heap, size, 0, position, scores);
  }
  for (int i = size; i < wanted; ++i) heap[i] = -1;
}
