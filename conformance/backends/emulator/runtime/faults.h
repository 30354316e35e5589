// What the emulator found in one call, as facts. The words are made in Python.
#pragma once

#include <string>

#include "regions.h"

namespace emu {

// The names are those of `Finding` in findings.py.
struct Fault {
  const char* kind;
  Stamp stamp;
  const Region* region = nullptr;
  const char* address = nullptr;
  size_t bytes = 0;
  Stamp other{};           // the access that it conflicts with
  const char* guess = "";  // the meaning that it rests on
  std::string detail;
  bool stops = false;
};

// The innermost calls that led here from `frame`, under a number that a stamp can hold.
uint16_t SiteOf(const void* frame);
#define EMU_SITE() ::emu::SiteOf(__builtin_frame_address(0))
Stamp StampNow(Access access, uint16_t site);

// Only the first of each kind in a region is kept. A fault that stops the launch does not return.
void Report(const Fault& fault);

}  // namespace emu
