// Tensors of `stored` are read and written as float: few devices can do arithmetic on the half types.
#if defined(STORED_FLOAT16)
typedef half stored;
float load(__global const stored* tensor, long index) { return vload_half(index, tensor); }
void store(__global stored* tensor, long index, float value) { vstore_half_rte(value, index, tensor); }

#elif defined(STORED_BFLOAT16)
typedef ushort stored;
float load(__global const stored* tensor, long index) { return as_float((uint)tensor[index] << 16); }
void store(__global stored* tensor, long index, float value) {
  const uint bits = as_uint(value);
  // Round to nearest, ties to even. The carry could turn a NaN into a number.
  tensor[index] = isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

#elif defined(STORED_FLOAT32)
typedef float stored;
float load(__global const stored* tensor, long index) { return tensor[index]; }
void store(__global stored* tensor, long index, float value) { tensor[index] = value; }
#endif
