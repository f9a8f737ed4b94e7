"""TIDFormer with differential attention in place of softmax attention, and nothing else changed."""

from models.TIDFormer import DEFAULTS, TIDFormer, TIDFormerConfig
from models.registry import register


@register("TIDFormer+DA", TIDFormerConfig, defaults=DEFAULTS)
class TIDFormerDA(TIDFormer):
    differential = True
