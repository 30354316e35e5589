// What the scheduler and the regions tell the checks of accesses.
#pragma once

#include "regions.h"

namespace emu {

// Looks at what the thread's latest accesses have changed. It must precede anything that lets other code write.
void Settle();
void StartOrdering();
void StartBlockOrdering();

}  // namespace emu
