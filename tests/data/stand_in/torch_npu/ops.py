"""Three of Ascend's ops. Each refuses what the vendor's documentation for Atlas A2 and A3 rules out."""

from functools import partial

import torch

from .aten import launch
from .memory import is_on_device

HALVES = (torch.float16, torch.bfloat16)
ALL_TOKENS = 2**31 - 1
# Added to a sparse mode, it selects the precise float16 mode. That is in the vendor's source, and not in its docs.
PRECISE = 10


def require(condition, rule):
    if not condition:
        raise RuntimeError(f"the stand-in requires {rule}")


def paged_attention(query, key_cache, value_cache, kv_heads, heads, scale, table, lengths, out):
    blocks, block_size = key_cache.shape[:2]
    require(query.dtype in HALVES, "float16 or bfloat16")
    require(query.dtype == key_cache.dtype == value_cache.dtype == out.dtype, "one dtype")
    require(table.dtype == lengths.dtype == torch.int32, "an int32 table and int32 lengths")
    require((heads, kv_heads) == (query.shape[1], key_cache.shape[2]), "the tensors' own numbers of heads")
    require(heads % kv_heads == 0, "whole groups of heads")
    require(block_size % 16 == 0 and block_size <= 128, "a block size that is a multiple of 16, up to 128")
    require(max(key_cache.shape[3], value_cache.shape[3]) <= 576, "head sizes up to 576")
    require(((table >= 0) & (table < blocks)).all(), "every table entry in [0, num_blocks)")
    for token, length in enumerate(lengths.tolist()):
        keys, values = (cache[table[token]].flatten(0, 1)[:length].float() for cache in (key_cache, value_cache))
        scores = torch.einsum("kgd,skd->kgs", query[token].float().unflatten(0, (kv_heads, -1)), keys)
        out[token] = torch.einsum("kgs,skd->kgd", (scale * scores).softmax(-1), values).flatten(0, 1)


def prompt_flash_attention(
    query,
    key,
    value,
    *,
    atten_mask=None,
    quant_scale2=None,
    quant_offset2=None,
    num_heads=1,
    scale_value=1.0,
    pre_tokens=ALL_TOKENS,
    next_tokens=0,
    input_layout="BSH",
    num_key_value_heads=0,
    sparse_mode=0,
):
    require(input_layout == "BSH" and sparse_mode in (0, PRECISE), "BSH and the default mask mode: it has no other")
    # The vendor takes the fast mode, but does not say what it gives up. So it is refused here, and not imitated.
    require(query.dtype != torch.float16 or sparse_mode == PRECISE, "the precise mode for float16")
    batch, length, width = query.shape
    kv_heads, head_size = num_key_value_heads or num_heads, width // num_heads
    require(query.dtype in HALVES and query.dtype == key.dtype == value.dtype, "float16 or bfloat16 throughout")
    require(all(each.is_contiguous() for each in (query, key, value)), "contiguous tensors")
    require(batch <= 65536 and num_heads <= 256 and width < 65535, "B <= 65536, N <= 256 and N * D < 65535")
    require(head_size % 16 == 0 and head_size <= 512, "a head size that is a multiple of 16, up to 512")
    require(num_heads % kv_heads == 0 and num_heads // kv_heads <= 64, "whole groups of up to 64 heads")

    q, k, v = (each.float().unflatten(2, (kv_heads, -1, head_size)) for each in (query, key, value))
    scores = scale_value * torch.einsum("bskgd,btkd->bkgst", q, k[:, :, :, 0])
    if atten_mask is not None:
        hidden = _hidden_positions(atten_mask, (batch, length, key.shape[1]), pre_tokens, next_tokens)
        scores = scores.masked_fill(hidden[:, None, None], -torch.inf)
    out = torch.einsum("bkgst,btkd->bskgd", scores.softmax(-1), v[:, :, :, 0]).reshape(query.shape).contiguous()
    if quant_scale2 is None:
        require(quant_offset2 is None, "a scale with an offset")
        return out.to(query.dtype)
    offset = torch.zeros_like(quant_scale2) if quant_offset2 is None else quant_offset2
    require(quant_scale2.dtype == torch.float32 or quant_scale2.dtype == query.dtype != torch.half, "a float32 scale")
    require((offset.dtype, offset.shape) == (quant_scale2.dtype, quant_scale2.shape), "an offset like the scale")
    return (out * quant_scale2 + offset).round().clamp(-128, 127).to(torch.int8)


def _hidden_positions(mask, shape, pre_tokens, next_tokens):
    require(mask.dtype in (torch.bool, torch.int8, torch.uint8), "a mask of bool, int8 or uint8")
    require(mask.shape[-2:] == shape[1:], "a whole mask")
    hidden = mask.bool().reshape(-1, *shape[1:]).expand(shape)
    ahead = torch.arange(shape[2]) - torch.arange(shape[1])[:, None]
    outside_window = (ahead > next_tokens) | (-ahead > pre_tokens)
    require(not (outside_window & ~hidden).any(), "a mask that hides all that lies outside the window")
    require(not hidden.all(-1).any(), "no wholly masked row")
    return hidden


def add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    require(x1.dtype in (*HALVES, torch.float32) and x1.dtype == x2.dtype == gamma.dtype, "one float dtype")
    require(x1.shape == x2.shape and x1.shape[-gamma.dim() :] == gamma.shape, "gamma to span the last axes")
    x = x1.float() + x2.float()
    rstd = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(x1.dtype), rstd, x.to(x1.dtype)


def _check_places_and_launch(kernel, host_places, *args, **kwargs):
    for place, value in [*enumerate(args), *kwargs.items()]:
        if isinstance(value, torch.Tensor):
            wanted = "host" if place in host_places else "device"
            require(is_on_device(value) == (wanted == "device"), f"argument {place} on the {wanted}")
    return launch(kernel, *args, **kwargs)


def _define(name, schema, kernel, host_places=()):
    torch.library.define(name, schema)
    torch.library.impl(name, "PrivateUse1", partial(_check_places_and_launch, kernel, host_places))


_define(
    "atb::_npu_paged_attention",
    "(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads, int num_heads, float scale_value,"
    " Tensor block_table, Tensor context_lens, Tensor(a!) out) -> ()",
    paged_attention,
    host_places=[7],
)
_define(
    "npu::npu_prompt_flash_attention",
    "(Tensor query, Tensor key, Tensor value, *, Tensor? atten_mask=None, Tensor? quant_scale2=None,"
    f" Tensor? quant_offset2=None, int num_heads=1, float scale_value=1.0, int pre_tokens={ALL_TOKENS},"
    ' int next_tokens=0, str input_layout="BSH", int num_key_value_heads=0, int sparse_mode=0) -> Tensor',
    prompt_flash_attention,
)
_define(
    "npu::npu_add_rms_norm",
    "(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)",
    add_rms_norm,
)
