"""The transformer and mixer blocks of the baselines."""

from typing import cast

from torch import Tensor, nn

from models.layers.attention import Attention
from models.layers.basic import FeedForward
from models.layers.dropout import Dropout
from utils.device.skipping import Layout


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

    def mix_tokens(self, x: Tensor) -> Tensor:
        return x + self.token_mix(self.token_norm(x.transpose(1, 2))).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mix_tokens(x)
        return self.channel_mix.forward(self.channel_norm(x), x)

    def mean_token(self, x: Tensor) -> Tensor:
        mix = self.channel_mix
        if self.training and mix.dropout.rate:
            return self.forward(x).mean(1)
        # With no dropout after it, the closing linear map can be applied to the mean.
        x = self.mix_tokens(x)
        return x.mean(1) + mix.down(mix.activation(mix.up(self.channel_norm(x))).mean(1))


class MixerStack(nn.Sequential):
    def __init__(self, layers: int, tokens: int, width: int, rate: float) -> None:
        super().__init__(*(MixerBlock(tokens, width, rate) for _ in range(layers)))

    def mean_token(self, x: Tensor) -> Tensor:
        *earlier, last = self
        for block in earlier:
            x = block(x)
        return cast(MixerBlock, last).mean_token(x)
