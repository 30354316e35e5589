// A work-group takes TILE queries through all the keys, with an item for each pair of a query and a key.
// Heads pass through local memory TILE columns at a time, so any head size fits. For the same reason the running
// output, `weighted`, is in global memory, where each element belongs to one item.
__kernel void flash_attention(__global const stored* q, const long q_row_stride, const long q_column_stride,
                              __global const stored* k, const long k_row_stride, const long k_column_stride,
                              __global const stored* v, const long v_row_stride, const long v_column_stride,
                              __global stored* o, __global float* m, __global float* l, __global float* weighted,
                              const int length, const int key_size, const int value_size, const int keys_per_step,
                              const float scale) {
  __local float queries[TILE][TILE], keys[TILE][TILE], values[TILE][TILE], scores[TILE][TILE], weights[TILE][TILE];
  const int x = get_local_id(0), y = get_local_id(1);
  const long row = get_global_id(1);
  // Items past the last query stay, because they load keys for the others and must reach every barrier.
  const bool has_query = row < length;
  float peak = -INFINITY, total = 0;

  for (int first_key = 0; first_key < length; first_key += keys_per_step) {
    const int key_count = min(keys_per_step, length - first_key);
    float product = 0;
    for (int start = 0; start < key_size; start += TILE) {
      const int column = start + x;
      const bool inside = column < key_size;
      queries[y][x] = inside && has_query ? load(q, row * q_row_stride + column * q_column_stride) : 0;
      keys[y][x] = inside && y < key_count ? load(k, (first_key + y) * k_row_stride + column * k_column_stride) : 0;
      barrier(CLK_LOCAL_MEM_FENCE);
      for (int i = 0; i < TILE; ++i) product += queries[y][i] * keys[x][i];
      barrier(CLK_LOCAL_MEM_FENCE);
    }
    scores[y][x] = x < key_count ? scale * product : -INFINITY;
    barrier(CLK_LOCAL_MEM_FENCE);

    float new_peak = peak;
    for (int i = 0; i < TILE; ++i) new_peak = max(new_peak, scores[y][i]);
    const float decay = exp(peak - new_peak);
    peak = new_peak;
    weights[y][x] = exp(scores[y][x] - peak);
    barrier(CLK_LOCAL_MEM_FENCE);

    total *= decay;
    for (int i = 0; i < TILE; ++i) total += weights[y][i];
    for (int start = 0; start < value_size; start += TILE) {
      const int column = start + x;
      const bool inside = column < value_size;
      values[y][x] = inside && y < key_count ? load(v, (first_key + y) * v_row_stride + column * v_column_stride) : 0;
      barrier(CLK_LOCAL_MEM_FENCE);
      if (inside && has_query) {
        float sum = first_key ? decay * weighted[row * value_size + column] : 0;
        for (int i = 0; i < TILE; ++i) sum += weights[y][i] * values[i][x];
        weighted[row * value_size + column] = sum;
      }
      barrier(CLK_LOCAL_MEM_FENCE);
    }
  }

  if (!has_query) return;
  for (long i = row * value_size + x; i < (row + 1) * value_size; i += TILE) store(o, i, weighted[i] / total);
  if (x == 0) {
    m[row] = peak;
    l[row] = total;
  }
}
