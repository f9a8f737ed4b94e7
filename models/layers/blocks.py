"""The transformer and mixer blocks of the baselines."""

from torch import Tensor, nn

from models.layers.attention import Attention
from models.layers.basic import FeedForward
from models.layers.dropout import Dropout
from utils.sharing import Layout


class _TransformerBlock(nn.Module):
    activation: type[nn.Module]

    def __init__(self, width: int, heads: int, rate: float, differential: bool = False, depth: int = 0) -> None:
        super().__init__()
        self.attention = Attention(width, heads, differential=differential, depth=depth, rate=rate)
        self.feed_forward = FeedForward(width, 4 * width, self.activation(), rate)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(rate)


class PreNormBlock(_TransformerBlock):
    activation = nn.GELU

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.dropout(self.attention(self.attention_norm(x), layout), x)
        return self.feed_forward.forward(self.feed_forward_norm(x), x)


class PostNormBlock(_TransformerBlock):
    activation = nn.ReLU

    def forward(self, x: Tensor, layout: Layout, context: tuple[Tensor, Layout] | None = None) -> Tensor:
        x = self.attention_norm(self.dropout(self.attention(x, layout, context), x))
        return self.feed_forward_norm.forward(self.feed_forward(x, x))


class MixerBlock(nn.Module):
    def __init__(self, tokens: int, width: int, rate: float) -> None:
        super().__init__()
        self.token_norm, self.channel_norm = nn.LayerNorm(tokens), nn.LayerNorm(width)
        self.token_mix = FeedForward(tokens, max(tokens // 2, 1), nn.GELU(), rate)
        self.channel_mix = FeedForward(width, 4 * width, nn.GELU(), rate)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.token_mix(self.token_norm(x.transpose(1, 2))).transpose(1, 2)
        return self.channel_mix.forward(self.channel_norm(x), x)


def mixer_stack(layers: int, tokens: int, width: int, rate: float) -> nn.Sequential:
    return nn.Sequential(*(MixerBlock(tokens, width, rate) for _ in range(layers)))
