"""The first layer of a network for tables: it gives each column the inputs that it needs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Adam moves every parameter at one pace, so a factor is that parameter's own rate.
BIN_PACE, SCALE_PACE, CODE_PACE = 3.0, 5.0, 3.0
MARKER_SIZE = 2.0  # of a one-hot code, beside numbers that have a standard deviation of 1
FORGOTTEN_SHARE = 0.2
BULK = 1.5  # standard deviations
# The squash is flatter at the edges than between them. This restores the slope of an evenly spread number.
ONWARD_SLOPE = 1.25
STRAIGHT_FOR = 3.0  # ranges; then growth is logarithmic, so that an absurd value gives finite outputs
UNBOUNDED = (-math.inf, math.inf)
FIRST_STEPS = 0.3  # the standard deviation of their sum
NARROWEST_BIN = 1e-4


class ColumnEmbedding(nn.Module):
    """Takes numbers, then markers that are 0 or 1, then codes. Each number and marker has a learned scale.

    A number with `edges` also gives `width` learned functions of itself, which are straight between them (Gorishniy,
    Rubachev, Babenko; arXiv 2203.05556). They alone then tell its tails, so that a slope learned in the bulk does not
    multiply a rare extreme. Past its outer edges all its inputs go on along the line from one edge to the other.

    A code gives a learned vector, and an unseen one gives a marker instead. Training hides some codes, so that the
    network learns what to make of that.
    """

    centre: Tensor
    reach: Tensor
    shift: Tensor
    stretch: Tensor
    bulk: Tensor
    range: Tensor
    onward: Tensor
    chord: Tensor
    is_bin: Tensor
    binned: Tensor
    slopes: Tensor
    starts: Tensor
    usual: Tensor
    sizes: Tensor
    first_codes: Tensor
    last_codes: Tensor

    def __init__(
        self,
        squashes: Sequence[tuple[float, float, float, float]],
        edges: dict[int, list[float]],
        markers: int,
        codes: Sequence[int],
        width: int,
        code_width: int,
    ) -> None:
        """A number's squash is (centre, reach, mean, std): it becomes (asinh((x − centre) / reach) − mean) / std."""
        super().__init__()
        self.counts = [len(squashes), markers, len(codes)]
        self.outputs = len(squashes) + markers + len(edges) * width + len(codes) * (code_width + 1)
        centre, reach, mean, std = torch.tensor(squashes).reshape(-1, 4).T
        bins = max(map(len, edges.values()), default=1) - 1
        slopes, starts, usual = torch.zeros(3, len(edges), 1, bins)
        for row, own in enumerate(map(torch.tensor, edges.values())):
            count = len(own) - 1
            slopes[row, 0, :count] = 1 / own.diff().clamp(min=NARROWEST_BIN)
            starts[row, 0, :count] = -own[:-1] * slopes[row, 0, :count]
            usual[row, 0, :count] = torch.arange(count, 0, -1) / (count + 1)
        counts = torch.tensor(codes, dtype=torch.long)
        fixed = {"centre": centre, "reach": reach, "shift": -mean / std, "stretch": 1 / std}
        fixed |= {"binned": torch.tensor(list(edges), dtype=torch.long), "slopes": slopes, "starts": starts}
        fixed |= {"usual": usual, "sizes": torch.tensor([1.0] * len(squashes) + [MARKER_SIZE] * markers)}
        fixed |= {"first_codes": counts.cumsum(0) - counts, "last_codes": counts - 1}
        outer = [(edges[index][0], edges[index][-1]) if index in edges else UNBOUNDED for index in range(len(squashes))]
        ends = torch.tensor(outer).reshape(-1, 2).T
        fixed["range"], fixed["bulk"] = (ends * std + mean).sinh(), ends.where(ends.isinf(), ends.clamp(-BULK, BULK))
        fixed["onward"] = ONWARD_SLOPE / (std * (ends[1] - ends[0]))
        fixed["chord"], fixed["is_bin"] = fixed["bulk"].diff(dim=0)[0].nan_to_num(posinf=0), (slopes > 0).float()
        for name, values in fixed.items():
            self.register_buffer(name, values.clone(), persistent=False)
        self.scales = nn.Parameter(torch.zeros(len(self.sizes))) if len(self.sizes) else None
        steps = FIRST_STEPS * torch.randn(len(edges), bins, width) / (BIN_PACE * max(bins, 1) ** 0.5)
        self.steps = nn.Parameter(steps) if edges else None
        self.vectors = nn.Parameter(torch.zeros(sum(codes), code_width)) if codes else None

    def forward(self, x: Tensor) -> Tensor:
        numbers, markers, codes = x.split(self.counts, dim=1)
        parts = []
        with torch.autocast(x.device.type, enabled=False):  # bf16 would merge neighbouring bins
            if self.scales is not None:
                scales = torch.addcmul(self.sizes, self.sizes, self.scales, value=SCALE_PACE)
                plain = [markers] if self.counts[1] else []
                if self.counts[0]:
                    numbers, beyond = self._squashed(numbers)
                    plain.insert(0, torch.addcmul(numbers.clamp(*self.bulk), beyond, self.chord))
                parts.append(torch.cat(plain, dim=1) * scales)
            if self.steps is not None:
                values, beyond = (own.T.index_select(0, self.binned)[..., None] for own in (numbers, beyond))
                filled = torch.addcmul(self.starts, values, self.slopes).clamp_(0, 1).sub_(self.usual)
                steps = self.steps * (BIN_PACE * scales.index_select(0, self.binned))[:, None, None]
                heights = torch.bmm(filled.addcmul_(beyond, self.is_bin), steps)
                parts.append(heights.transpose(0, 1).flatten(1))
            if self.vectors is not None:
                code = codes.round().long()
                known = (code >= 0) & (code <= self.last_codes)
                if self.training:
                    known &= torch.rand(code.shape, device=x.device) >= FORGOTTEN_SHARE
                vectors = F.embedding(code * known + self.first_codes, self.vectors) * (CODE_PACE * known[..., None])
                parts += [vectors.flatten(1), MARKER_SIZE * ~known]
        return torch.cat(parts, dim=1)

    def _squashed(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Within the outer edges; and by what share of the range between them each lies beyond."""
        numbers = (numbers - self.centre) / self.reach
        within = numbers.clamp(*self.range)
        beyond = (numbers - within) * self.onward * (within * within + 1).rsqrt()
        return torch.addcmul(self.shift, _asinh(within), self.stretch), STRAIGHT_FOR * _asinh(beyond / STRAIGHT_FOR)


def _asinh(x: Tensor) -> Tensor:
    """torch's own takes one number at a time on a CPU."""
    size = x.abs()
    return (size + size * (size / (1 + (size * size + 1).sqrt()))).log1p().copysign(x)
