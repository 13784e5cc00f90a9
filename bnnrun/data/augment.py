"""Random crops and mirrors of raw images (height × width × channels), a batch at a time, on the batch's own device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

PADDING, LIGHT_PADDING = 4, 2


def crop_and_mirror(images: Tensor, black: float) -> Tensor:
    """Shift each image by up to 4 pixels over black, and mirror half of them."""
    channels = images.shape[3]
    padded = F.pad(images.flatten(2), (PADDING * channels, PADDING * channels, PADDING, PADDING), value=black)
    return _crop(padded.unflatten(2, (-1, channels)), PADDING)


def nudge_and_mirror(images: Tensor, mirrored: Tensor) -> Tensor:
    """Shift each image by up to 2 pixels over its own reflection, and mirror those with a 1 in `mirrored`."""
    padding = min(LIGHT_PADDING, *(side - 1 for side in images.shape[1:3]))
    padded = F.pad(images.permute(0, 3, 1, 2), [padding] * 4, mode="reflect")
    return _crop(padded.permute(0, 2, 3, 1).contiguous(), padding, mirrored)


def _crop(padded: Tensor, padding: int, mirrored: Tensor | None = None) -> Tensor:
    count, rows, columns, channels = padded.shape
    height, width, shifts, device = rows - 2 * padding, columns - 2 * padding, 2 * padding + 1, padded.device
    # One block of whole rows an image, then numbers within a row: far fewer indices than one for each pixel.
    blocks = padded.flatten().unfold(0, height * columns * channels, columns * channels)
    tops = torch.randint(shifts, (count,), device=device).add_(torch.arange(0, count * rows, rows, device=device))
    strips = blocks.index_select(0, tops).view(count, height, -1)
    layouts = torch.randint(2 * shifts, (count,), device=device)
    if mirrored is not None:
        layouts = layouts % shifts + shifts * mirrored
    numbers = _row_layouts(width, channels, shifts, device).index_select(0, layouts)
    return strips.gather(2, numbers.expand(-1, height, -1)).view(count, height, width, channels)


@cache
def _row_layouts(width: int, channels: int, shifts: int, device: torch.device) -> Tensor:
    """For each shift, plain and mirrored, which numbers of a padded row it takes."""
    columns = torch.arange(shifts)[:, None] + torch.arange(width)
    numbers = torch.cat([columns, columns.flip(1)])[:, :, None] * channels + torch.arange(channels)
    return numbers.view(2 * shifts, 1, -1).to(device)
