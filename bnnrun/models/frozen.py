"""A network that does not learn, and so is run once for each example."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from bnnrun.console import progress_bar
from bnnrun.data.splits import Split
from bnnrun.errors import RunFailed

IMAGES_AT_ONCE = 16


class FrozenNetwork:
    def __init__(self, network: nn.Module, width: int) -> None:
        self.network, self.width = network.eval().requires_grad_(False), width
        self._known = WeakTensorKeyDictionary()  # for each source of images, for as long as it lives

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        if not (features := self.network(images).float()).isfinite().all():
            raise RunFailed("the backbone's features are not finite. Check model.backbone.")
        return features

    def of(self, split: Split, compute: Callable[[Tensor], Tensor], way: Hashable) -> Tensor:
        """A row for each of the source's images. Those of `split` are filled in, unless they were in the same `way`."""
        ways, count = self._known.setdefault(split.source, {}), len(split.source)
        if way not in ways:
            ways[way] = torch.empty(count, self.width), torch.zeros(count, dtype=torch.bool)
        features, known = ways[way]
        if len(due := split.rows[~known[split.rows]].unique()):
            with progress_bar("features", len(due), "image", delay=2) as bar:
                for rows in due.split(IMAGES_AT_ONCE):
                    features[rows], known[rows] = compute(split.source[rows]).cpu(), True
                    bar.update(len(rows))
        return features
