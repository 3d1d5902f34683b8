// Indices and labels, as indices.py passes them.
static inline long index_at(const void *indices, long bytes, long number) {
  return bytes == 1 ? ((const unsigned char *)indices)[number]
         : bytes == 4 ? ((const int *)indices)[number]
                      : ((const long *)indices)[number];
}
