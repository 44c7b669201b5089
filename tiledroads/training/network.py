"""The layer that the convolutional networks are made of."""

from torch import nn


class Block(nn.Sequential):
    """A 3 x 3 convolution, batch normalisation and a ReLU, which export as one step."""

    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )
