"""Bringing a checkpoint's tensors from an earlier format to the present one."""

from torch import Tensor

# Version 2 gave the norms and the SwiGLU of DiffDyG's block modules of their own.
_BLOCK_RENAMES = {
    "attention_gain": "attention_norm.weight",
    "feed_forward_gain": "feed_forward_norm.weight",
    "gate.weight": "swiglu.gate.weight",
    "up.weight": "swiglu.up.weight",
    "down.weight": "swiglu.down.weight",
}


def migrated(tensors: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    """`version` is the checkpoint format that the tensors were written in. Their order is kept."""
    if version >= 2:
        return tensors
    # A block is known by having all five weights, since a user's model may hold one under any name.
    prefixes = [name.removesuffix("attention_gain") for name in tensors if name.endswith("attention_gain")]
    blocks = [prefix for prefix in prefixes if all(prefix + old in tensors for old in _BLOCK_RENAMES)]
    renames = {block + old: block + new for block in blocks for old, new in _BLOCK_RENAMES.items()}
    return {renames.get(name, name): tensor for name, tensor in tensors.items()}
