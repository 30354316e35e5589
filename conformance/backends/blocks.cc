// The compiler calls this hook at the start of each basic block. Each library has a copy, and a table of its own.
#include <cstddef>

extern "C" {
__attribute__((visibility("hidden"))) extern const char __ehdr_start[];

static unsigned char* marks;
static size_t mark_count;

void conformance_mark_blocks_in(unsigned char* table, size_t size) { marks = table, mark_count = size; }

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc() {
  size_t offset = static_cast<const char*>(__builtin_return_address(0)) - __ehdr_start;
  if (offset < mark_count) marks[offset] = marks[0] = 1;
}
}
