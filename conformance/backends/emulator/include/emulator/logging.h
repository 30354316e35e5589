// glog's macros, for a Paddle that comes without its headers.
#pragma once

#include <iostream>

#define LOG(severity) std::cerr
#define VLOG(level) \
  while (false) std::cerr
