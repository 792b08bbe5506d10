"""The few-shot literature's two convolutional networks. A prompt enters before a block, numbered from 1."""

import itertools
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from episodes.settings import Preprocessing
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models.backbone import Backbone


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


def _plain_block(inputs: int, outputs: int) -> nn.Module:
    # Pooling first gives the same maps, and leaves the ReLU a quarter of the work.
    return nn.Sequential(*conv_norm(inputs, outputs), nn.MaxPool2d(2), nn.ReLU())


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        first, second, third = (conv_norm(width, outputs) for width in (inputs, outputs, outputs))
        self.body = nn.Sequential(*first, nn.LeakyReLU(0.1), *second, nn.LeakyReLU(0.1), *third)
        self.shortcut = nn.Sequential(*conv_norm(inputs, outputs, kernel=1))

    def forward(self, maps: Tensor) -> Tensor:
        return F.max_pool2d(F.leaky_relu(self.body(maps) + self.shortcut(maps), 0.1), 2)


class _ConvNet(Backbone):
    def __init__(self, settings: ModelSettings, block: Callable[..., nn.Module], widths: list[int]) -> None:
        super().__init__()
        self.preprocessing = Preprocessing(size=settings.image_size or 84)
        self.layers = nn.Sequential(*(block(*pair) for pair in itertools.pairwise([3, *widths])))
        self.entries = {str(index + 1): (index, widths[index - 1]) for index in (1, 2, 3)}
        self.width = widths[-1]


class ResNet12(_ConvNet):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, _ResidualBlock, [64, 160, 320, 640])


class Conv4(_ConvNet):
    """Its maps are flattened, as in ProtoNet, and not averaged."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, _plain_block, [64] * 4)
        self.width *= (self.preprocessing.size // 16) ** 2

    def pool(self, tokens: Tensor) -> Tensor:
        return tokens.flatten(1)
