#include "plugin/row_sums.h"
#include "xpu/refactor/impl_public/wrapper_check.h"

__attribute__((global)) void clear(float* out);

int row_sums(baidu::xpu::api::Context* ctx, const float* x, float* out, int rows, int width, const std::string& way) {
  WRAPPER_CHECK_CTX(ctx);
  WRAPPER_ASSERT_GT(ctx, width, 0);
  baidu::xpu::api::ctx_guard guard(ctx);
  clear<<<rows, 1, ctx->xpu_stream>>>(out);
  auto kernel = kernels.at(way);
  kernel<<<rows, 64, ctx->xpu_stream>>>(x, out, guard.alloc_l3_or_gm<float>(rows), width);
  return baidu::xpu::api::SUCCESS;
}
