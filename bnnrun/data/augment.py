"""Random crops and mirrors, a batch at a time, on the batch's own device."""

import torch
from torch import Tensor
from torch.nn import functional as F

PADDING = 4


def crop_and_mirror(images: Tensor, black: float) -> Tensor:
    """Shift each raw image (height × width × channels) by up to 4 pixels over black, and mirror half of them."""
    count, height, width, channels = images.shape
    device = images.device
    padded = F.pad(images, (0, 0, PADDING, PADDING, PADDING, PADDING), value=black)
    top, left = torch.randint(0, 2 * PADDING + 1, (2, count, 1), device=device)
    mirrored = torch.rand(count, 1, device=device) < 0.5
    across = torch.arange(width, device=device)
    columns = left + torch.where(mirrored, width - 1 - across, across)
    rows = top + torch.arange(height, device=device) + padded.shape[1] * torch.arange(count, device=device)[:, None]
    # Whole rows first, then numbers within a row: far fewer indices than one for each pixel.
    strips = padded.flatten(0, 1).flatten(1).index_select(0, rows.flatten()).view(count, height, -1)
    numbers = (columns[:, :, None] * channels + torch.arange(channels, device=device)).view(count, 1, -1)
    return strips.gather(2, numbers.expand(-1, height, -1)).view(images.shape)
