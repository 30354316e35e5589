"""Kernels for all_reduce, the other stages of pfa_hcom, and the whole graph."""

import os
import signal
import socket
import time
from functools import partial

import psutil
import torch
import torch.distributed as dist

_OPS = {"sum": dist.ReduceOp.SUM, "max": dist.ReduceOp.MAX, "min": dist.ReduceOp.MIN, "prod": dist.ReduceOp.PRODUCT}


def all_reduce(x, *operator):
    """gloo takes only dense tensors."""
    dense = x.contiguous()
    dist.all_reduce(dense, *operator)
    x.copy_(dense)


def _attend(query, key, value, mask, scale, offset):
    q, k, v = (x.float().unflatten(-1, (8, -1)).transpose(1, 2) for x in (query, key, value))
    out = ((q @ k.mT).masked_fill(mask[:, None], -torch.inf).softmax(-1) @ v).transpose(1, 2).flatten(2)
    return out.to(query.dtype) if scale is None else (out * scale + offset).round().clamp(-128, 127).to(torch.int8)


def _norm(x1, x2, gamma, epsilon):
    x = x1.float() + x2.float()
    rstd = (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(x1.dtype), rstd, x.to(x1.dtype)


def inverted_mask(query, key, value, mask, scale, offset, *heads_and_scale):
    return _attend(query, key, value, ~mask, scale, offset)


def mean_for_sum(x, reduction):
    all_reduce(x)
    x /= dist.get_world_size()


def last_rank_left_out(x, reduction):
    x *= dist.get_rank() + 1 < dist.get_world_size()
    all_reduce(x)


def wrong_epsilon(x1, x2, gamma, epsilon):
    return _norm(x1, x2, gamma, 1e-5)


def fused(*inputs, dtype=torch.float16, invert=False, reduce=lambda x, _: all_reduce(x), epsilon=1e-6):
    query, key, value, mask, scale, offset, weights, residual, gamma = inputs
    q, k, v, weights, residual, gamma = (x.half().to(dtype) for x in (query, key, value, weights, residual, gamma))
    mm = (_attend(q, k, v, mask.bool() ^ invert, scale, offset).float() @ weights.float()).to(dtype)
    reduced = mm.clone()
    reduce(reduced, "sum")
    return mm.float(), reduced.float(), _norm(residual, reduced, gamma, epsilon)[0].float()


fused_without_rounding = partial(fused, dtype=torch.float32)
fused_with_mean = partial(fused, reduce=mean_for_sum)
fused_with_wrong_epsilon = partial(fused, epsilon=1e-5)
fused_with_inverted_mask = partial(fused, invert=True)


def one_bit_off_on_rank_one(x, reduction):
    all_reduce(x, _OPS[reduction])
    if dist.get_rank() == 1:
        x.view(torch.int32).bitwise_xor_((x != 0).int())


def _on_rank_one(fault, x, reduction):
    """The fault strikes in the first case alone."""
    if dist.get_rank() == 1 and x.shape == (1,) and x.is_contiguous() and not x.storage_offset() % 2:
        return fault()
    return all_reduce(x, _OPS[reduction])


rank_one_is_killed = partial(_on_rank_one, lambda: os.kill(os.getpid(), signal.SIGKILL))
rank_one_skips = partial(_on_rank_one, lambda: None)
rank_one_sleeps = partial(_on_rank_one, lambda: time.sleep(1000))


def checks_its_environment(x, reduction):
    assert os.environ["RANK_ID"] == os.environ["DEVICE_ID"] == str(dist.get_rank())
    assert os.environ["RANK_TABLE_FILE"] == "table.json"
    listening = [each for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert all(each.laddr.ip in ("127.0.0.1", "::1") for each in listening)
    all_reduce(x, _OPS[reduction])


def sees_no_socket(x, reduction):
    if isinstance(x, torch.Tensor):
        all_reduce(x, _OPS[reduction])
    assert not psutil.Process().net_connections() and not psutil.Process().parent().net_connections()


def sees_only_loopback(x, reduction):
    from paddle import distributed

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    distributed.all_reduce(x, distributed.ReduceOp.MAX)
