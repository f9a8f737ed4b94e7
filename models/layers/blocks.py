"""The transformer and mixer blocks of the baselines."""

from torch import Tensor, nn

from models.layers.attention import Attention
from models.layers.basic import FeedForward
from models.layers.dropout import Dropout
from models.layers.norms import LayerNorm
from utils.device.skipping import Layout


class _TransformerBlock(nn.Module):
    activation: type[nn.Module]

    def __init__(self, width: int, heads: int, rate: float, differential: bool = False, depth: int = 0) -> None:
        super().__init__()
        self.attention = Attention(width, heads, differential=differential, depth=depth, rate=rate)
        self.feed_forward = FeedForward(width, 4 * width, self.activation(), rate)
        self.attention_norm, self.feed_forward_norm = LayerNorm(width), LayerNorm(width)
        self.dropout = Dropout(rate)


class PreNormBlock(_TransformerBlock):
    activation = nn.GELU

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), layout))
        return x + self.feed_forward(self.feed_forward_norm(x))


class PostNormBlock(_TransformerBlock):
    activation = nn.ReLU

    def forward(self, x: Tensor, layout: Layout, context: tuple[Tensor, Layout] | None = None) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, layout, context)))
        return self.feed_forward_norm(x + self.feed_forward(x))


class _PooledFeedForward(FeedForward):
    """The mean of the outputs. Without dropout it goes before the last map, which saves a fifth of the scoring."""

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.activation(self.up(x)))
        if self.training and self.dropout.rate:
            return self.dropout(self.down(hidden)).mean(1)
        return self.down(hidden.mean(1))


class MixerBlock(nn.Module):
    """Tokens [N, L, width] to the same or, if `pooled`, to their mean [N, width]."""

    def __init__(self, tokens: int, width: int, rate: float, pooled: bool) -> None:
        super().__init__()
        self.pooled = pooled
        self.token_norm, self.channel_norm = LayerNorm(tokens), LayerNorm(width)
        self.token_mix = FeedForward(tokens, max(tokens // 2, 1), nn.GELU(), rate)
        self.channel_mix = (_PooledFeedForward if pooled else FeedForward)(width, 4 * width, nn.GELU(), rate)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.token_mix(self.token_norm(x.transpose(1, 2))).transpose(1, 2)
        return (x.mean(1) if self.pooled else x) + self.channel_mix(self.channel_norm(x))


def pooled_mixer(layers: int, tokens: int, width: int, rate: float) -> nn.Sequential:
    """An MLP-Mixer that ends in the mean of its tokens."""
    return nn.Sequential(*(MixerBlock(tokens, width, rate, depth == layers - 1) for depth in range(layers)))
