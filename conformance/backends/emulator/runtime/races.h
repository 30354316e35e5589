// Two accesses race if nothing orders them, whichever came first in this run.
#pragma once

#include "regions.h"

namespace emu {

// Records the access. Returns an earlier one that it races with, or a stamp with no time.
Stamp Record(Region& region, const char* address, size_t bytes, Stamp stamp);
// An atomic after a fence hands the thread's earlier writes to whoever reads it.
void Release();
void Acquire();

}  // namespace emu
