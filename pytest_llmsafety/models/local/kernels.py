"""Computes softmax(QKᵀ)V in the way that is fastest on this hardware."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pytest_llmsafety.models.local.hardware import cpu_flags

# Plain products round each score to bfloat16, as transformers' eager attention does. That is
# harmless for small scores, but some layers' run into the thousands.
_LARGEST_ROUNDABLE_SCORE = 64
# Below this many cells, copying a slice of the cache costs less than a call for each head.
_CHEAP_TO_COPY = 512


@dataclass(frozen=True, slots=True)
class Mask:
    bias: Tensor
    """0 or minus infinity, shaped (rows, 1, queries, cells)."""
    open_cells: int
    """So many of the first cells are seen by every query."""


class Kernel:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        # Without AMX, torch's fused kernel runs bfloat16 no faster than float32.
        is_bfloat16_cpu = device.type == "cpu" and dtype == torch.bfloat16
        self._prefers_products = is_bfloat16_cpu and _has_slow_fused_kernel()
        self._uses_products: dict[int, bool] = {}

    def mix(
        self, layer: int, query: Tensor, keys: Tensor, values: Tensor, mask: Mask, scale: float
    ) -> Tensor:
        """Take tensors shaped (rows, heads, queries or cells, size)."""
        if layer not in self._uses_products:  # the first pass is the fixed check at load time
            self._uses_products[layer] = self._prefers_products and bool(
                (query @ keys.mT).abs().max() * scale <= _LARGEST_ROUNDABLE_SCORE
            )
        if not self._uses_products[layer]:
            return scaled_dot_product_attention(query, keys, values, mask.bias, scale=scale)
        query, bias = query * scale, mask.bias[..., mask.open_cells :]
        if keys.is_contiguous() or keys.shape[2] <= _CHEAP_TO_COPY:
            return _products(query, keys, values, bias)
        heads = [
            _products(query[row, head], keys[row, head], values[row, head], bias[row, 0])
            for row, head in product(*map(range, query.shape[:2]))
        ]
        return torch.stack(heads).view(*query.shape[:3], -1)


def _has_slow_fused_kernel() -> bool:
    return "avx512_bf16" in cpu_flags() and "amx_bf16" not in cpu_flags()


def _products(query: Tensor, keys: Tensor, values: Tensor, last_bias: Tensor) -> Tensor:
    scores = query @ keys.mT
    scores[..., -last_bias.shape[-1] :].add_(last_bias)
    return torch.softmax(scores, -1, out=scores) @ values
