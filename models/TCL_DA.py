"""TCL with differential attention in place of softmax attention, and nothing else changed."""

from models.TCL import TUNED, TCL, TCLConfig
from models.registry import register


@register("TCL+DA", TCLConfig, tuned=TUNED)
class TCLDA(TCL):
    differential = True
