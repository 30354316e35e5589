// One work-group for each head of each token. Its items share out the positions, and then the output's columns.
__kernel void paged_attention(__global const stored* query, __global const stored* key_cache,
                              __global const stored* value_cache, __global const int* block_table,
                              __global const int* context_lens, __global stored* out, __global float* scratch,
                              const int heads, const int kv_heads, const int key_size, const int value_size,
                              const int block_size, const int table_width, const float scale) {
  __local float peaks[GROUP], totals[GROUP];
  const int item = get_local_id(0);
  const long row = get_group_id(0), token = row / heads, kv_head = row % heads / (heads / kv_heads);
  const int length = context_lens[token];
  __global const int* blocks = block_table + token * table_width;
  __global float* weights = scratch + row * table_width * block_size;

  float peak = -INFINITY;
  for (int position = item; position < length; position += GROUP) {
    const long slot = (long)blocks[position / block_size] * block_size + position % block_size;
    const long key = (slot * kv_heads + kv_head) * key_size;
    float product = 0;
    for (int i = 0; i < key_size; ++i) product += load(query, row * key_size + i) * load(key_cache, key + i);
    weights[position] = scale * product;
    peak = fmax(peak, weights[position]);
  }
  peaks[item] = peak;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int other = 0; other < GROUP; ++other) peak = fmax(peak, peaks[other]);
  float share = 0;
  for (int position = item; position < length; position += GROUP) {
    weights[position] = exp(weights[position] - peak);
    share += weights[position];
  }
  totals[item] = share;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

  float total = 0;
  for (int other = 0; other < GROUP; ++other) total += totals[other];
  for (int column = item; column < value_size; column += GROUP) {
    float sum = 0;
    for (int start = 0; start < length; start += block_size) {
      const long first_slot = (long)blocks[start / block_size] * block_size;
      const int used = min(block_size, length - start);
      for (int i = 0; i < used; ++i) {
        sum += weights[start + i] * load(value_cache, ((first_slot + i) * kv_heads + kv_head) * value_size + column);
      }
    }
    store(out, row * value_size + column, sum / total);
  }
}
