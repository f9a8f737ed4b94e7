"""TIDFormer with differential attention in place of softmax attention, and nothing else changed."""

from models.registry import register
from models.TIDFormer import DEFAULTS, TIDFormer, TIDFormerConfig


@register("TIDFormer+DA", TIDFormerConfig, defaults=DEFAULTS)
class TIDFormerDA(TIDFormer):
    differential = True
