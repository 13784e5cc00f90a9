"""Random crops and mirrors, a batch at a time, on the batch's own device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

PADDING = 4
SHIFTS = 2 * PADDING + 1


def crop_and_mirror(images: Tensor, black: float) -> Tensor:
    """Shift each raw image (height × width × channels) by up to 4 pixels over black, and mirror half of them."""
    count, height, width, channels = images.shape
    device = images.device
    padded = F.pad(images.flatten(2), (PADDING * channels, PADDING * channels, PADDING, PADDING), value=black)
    # One block of whole rows an image, then numbers within a row: far fewer indices than one for each pixel.
    _, rows, row_length = padded.shape
    blocks = padded.flatten().unfold(0, height * row_length, row_length)
    tops = torch.randint(SHIFTS, (count,), device=device).add_(torch.arange(0, count * rows, rows, device=device))
    strips = blocks.index_select(0, tops).view(count, height, row_length)
    numbers = _row_layouts(width, channels, device).index_select(0, torch.randint(2 * SHIFTS, (count,), device=device))
    return strips.gather(2, numbers.expand(-1, height, -1)).view(images.shape)


@cache
def _row_layouts(width: int, channels: int, device: torch.device) -> Tensor:
    """For each shift, plain and mirrored, which numbers of a padded row it takes."""
    columns = torch.arange(SHIFTS)[:, None] + torch.arange(width)
    numbers = torch.cat([columns, columns.flip(1)])[:, :, None] * channels + torch.arange(channels)
    return numbers.view(2 * SHIFTS, 1, -1).to(device)
