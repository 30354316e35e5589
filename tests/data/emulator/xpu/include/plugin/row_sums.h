#pragma once

#include <map>
#include <string>

#include "xpu/xdnn.h"

using Kernel = void (*)(const float*, float*, float*, int);
extern std::map<std::string, Kernel> kernels;

int row_sums(baidu::xpu::api::Context* ctx, const float* x, float* out, int rows, int width, const std::string& way);
