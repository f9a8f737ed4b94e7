"""DyGFormer with differential attention in place of softmax attention, and nothing else changed."""

from models.DyGFormer import TUNED, DyGFormer, DyGFormerConfig
from models.registry import register


@register("DyGFormer+DA", DyGFormerConfig, tuned=TUNED)
class DyGFormerDA(DyGFormer):
    differential = True
