// One work-group. Each item takes every GROUP-th slot, and the group adds up the stopped ones.
__kernel void speculate_update_v3(__global int* encoder, __global int* decoder, __global uchar* go_on,
                                  __global long* drafts, __global int* draft_lengths,
                                  __global const long* accepted_tokens, __global const int* accepted,
                                  __global const uchar* stopped, __global const int* fed,
                                  __global const uchar* blocked, __global const long* stop_at, const long capacity,
                                  const long in_use, const long width) {
  __local int counts[GROUP];
  const int item = get_local_id(0);
  int count = 0;
  for (long slot = item; slot < in_use; slot += GROUP) {
    if (blocked[slot]) continue;
    const long length = draft_lengths[slot];
    if (encoder[slot] == 0 && fed[slot] > 1) {
      draft_lengths[slot] = accepted[slot] == length + 1 ? min(length + 2, width - 1) : max(length - 1, 1L);
    }
    if (stopped[slot]) {
      decoder[slot] = 0;
      ++count;
    } else {
      decoder[slot] += encoder[slot] == 0 ? accepted[slot] : encoder[slot];
      drafts[slot * width] = accepted_tokens[slot * width + accepted[slot] - 1];
    }
    encoder[slot] = 0;
  }
  counts[item] = count;
  for (int half_way = GROUP / 2; half_way > 0; half_way /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < half_way) counts[item] += counts[item + half_way];
  }
  if (item == 0) go_on[0] = counts[0] + capacity - in_use < stop_at[0];
}
