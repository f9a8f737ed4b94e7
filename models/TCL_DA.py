"""TCL with differential attention in place of softmax attention, and nothing else changed."""

from models.registry import register
from models.TCL import TCL, TUNED, TCLConfig


@register("TCL+DA", TCLConfig, tuned=TUNED)
class TCLDA(TCL):
    differential = True
