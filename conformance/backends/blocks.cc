// The compiler calls this hook at the start of each basic block. Each library has a copy, and a table of its own.
#include <cstdlib>

extern "C" {
__attribute__((visibility("hidden"))) extern const char __ehdr_start[];

static unsigned char* marks;
static size_t mark_count;

// The table is never freed, as the library's destructors still mark it while the process ends.
unsigned char* conformance_mark_blocks(size_t size) {
  marks = static_cast<unsigned char*>(std::calloc(size, 1));
  mark_count = marks ? size : 0;
  return marks;
}

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc() {
  size_t offset = static_cast<const char*>(__builtin_return_address(0)) - __ehdr_start;
  if (offset < mark_count) marks[offset] = marks[0] = 1;
}
}
