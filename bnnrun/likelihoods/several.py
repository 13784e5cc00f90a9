"""Several numbers at once. Each has its own likelihood and calibration; given a draw, they are independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Generator, Tensor, nn

from bnnrun.data.schema import Target
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import (
    AS_DRAWN,
    KINDS,
    Columns,
    Correction,
    Coverage,
    Level,
    Likelihood,
    LikelihoodOptions,
    Loss,
    Metrics,
    Predictive,
    Summary,
)
from bnnrun.likelihoods.numbers import NumberLikelihood, NumberPredictive

AVERAGED = ("r2", "coverage95")
OWN_HEADLINE = ("rmse", "r2", "coverage95", "width95")


def several_likelihood(options: LikelihoodOptions, target: Target) -> "Several":
    if options.noise not in (None, "output"):
        raise UsageError("likelihood.noise cannot serve several targets, whose noise differs. Leave it out.")
    parts = [options.settled(part, "output").build(part) for part in target.several]
    return Several(target, parts)


class Several(NumberLikelihood):
    """A target's own figures and columns begin with its name."""

    uncertainty_unit = "variance, as a share of the targets' own"

    def __init__(self, target: Target, parts: list[Any]) -> None:
        super().__init__(target)
        self.modules_of_parts = nn.ModuleList(parts)  # so that their buffers move with it, and are saved
        self.parts: dict[str, NumberLikelihood] = {part.target.name: part for part in parts}
        self.outputs = sum(part.outputs for part in parts)
        self.linked_widths = [part.link(torch.zeros(1, 1, part.outputs)).shape[-1] for part in parts]
        titles = NumberLikelihood.headline
        own = {f"{name}_{key}": f"{name[:30]}: {titles[key]}" for name in self.parts for key in OWN_HEADLINE}
        self.headline = {"r2": "mean R²", **own, "nll": "NLL"}

    def _of_outputs(self, outputs: Tensor) -> list[tuple[NumberLikelihood, Tensor]]:
        parts = self.parts.values()
        return list(zip(parts, outputs.split([part.outputs for part in parts], dim=-1), strict=True))

    def _of_summary(self, summary: Summary, y: Tensor) -> list[tuple[str, NumberLikelihood, Summary, Tensor]]:
        return [
            (name, part, of_target(summary, index), y[:, index : index + 1])
            for index, (name, part) in enumerate(self.parts.items())
        ]

    def encode(self, y: Tensor) -> Tensor:
        return torch.cat([part.encode(own) for part, own in zip(self.parts.values(), y.split(1, 1), strict=True)], 1)

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        targets = encoded.split([part.encoded_width for part in self.parts.values()], dim=1)
        losses = [part.training_loss(own, y) for (part, own), y in zip(self._of_outputs(outputs), targets, strict=True)]
        return Loss(*(torch.stack(terms).sum() for terms in zip(*losses, strict=True)))

    def in_data_units(self, nll: float) -> float:
        return nll + sum(part.in_data_units(0.0) for part in self.parts.values())

    def link(self, outputs: Tensor) -> Tensor:
        return torch.cat([part.link(own) for part, own in self._of_outputs(outputs)], dim=-1)

    def apart(self, draws: Tensor, y: Tensor) -> list[tuple[Likelihood, Tensor, Tensor]]:
        return list(zip(self.parts.values(), draws.split(self.linked_widths, dim=-1), y.split(1, 1), strict=True))

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "Independent":
        parts: list[Any] = []
        for index, (part, own) in enumerate(zip(self.parts.values(), draws.split(self.linked_widths, -1), strict=True)):
            by_target = (value[index] if isinstance(value, list | Tensor) else value for value in correction)
            parts.append(part.predictive(own, Correction._make(by_target)))
        return Independent(parts, [part.std for part in self.target.several], draws.shape[0] * draws.shape[1])

    def baseline(self, y: Tensor) -> Tensor:
        return torch.cat([part.baseline(own) for part, own in zip(self.parts.values(), y.split(1, 1), strict=True)])

    def require_possible(self, y: Tensor) -> None:
        for part, own in zip(self.parts.values(), y.split(1, 1), strict=True):
            part.require_possible(own)

    def description(self) -> list[str]:
        return [line for part in self.parts.values() for line in part.description()]

    def quick_metrics(self, predictive: Predictive, y: Tensor) -> dict[str, float]:
        errors = (predictive.mean - y) / torch.tensor([part.std for part in self.target.several], dtype=y.dtype)
        return {"nll": -predictive.log_prob(y).mean().item(), "relative_rmse": errors.square().mean().sqrt().item()}

    def metrics(self, summary: Summary, y: Tensor) -> Metrics:
        found: dict[str, Any] = {
            name: part.metrics(own, truth) for name, part, own, truth in self._of_summary(summary, y)
        }
        shared = {key: [own[key] for own in found.values()] for key in AVERAGED}
        return {
            "n": len(y),
            **{key: None if None in values else fmean(values) for key, values in shared.items()},
            "nll": summary["nll"].mean().item(),
            **{f"{name}_{key}": value for name, own in found.items() for key, value in own.items() if key != "n"},
        }

    def influences(self, summary: Summary, y: Tensor) -> dict[str, Tensor]:
        found = {name: part.influences(own, truth) for name, part, own, truth in self._of_summary(summary, y)}
        return {
            **{key: torch.stack([own[key] for own in found.values()]).mean(0) for key in AVERAGED},
            "mse": torch.stack([found[part.name]["mse"] / part.std**2 for part in self.target.several]).mean(0),
            "nll": summary["nll"],
            **{f"{name}_{key}": values for name, own in found.items() for key, values in own.items()},
        }

    def details(self, summary: Summary, y: Tensor) -> dict[str, Any]:
        return {"targets": {name: part.details(own, truth) for name, part, own, truth in self._of_summary(summary, y)}}

    def warnings(self, figures: dict[str, Any], baseline: Tensor) -> list[str]:
        parts = zip(self.parts.items(), baseline.split(self.linked_widths), strict=True)
        return [warning for (name, part), own in parts for warning in part.warnings(figures["targets"][name], own)]

    def agreement(self, y: Tensor, first: Tensor, second: Tensor) -> float:
        return max(NumberLikelihood.agreement(self, own, first, second) for own in y.split(1, 1))

    def columns(self, summary: Summary, levels: Sequence[Level]) -> Columns:
        return {
            f"{name}_{key}": values
            for index, (name, part) in enumerate(self.parts.items())
            for key, values in part.columns(of_target(summary, index), levels).items()
        }

    def curves(self, positive: int | None) -> dict[str, list[str]]:
        return {name: [f"{name}_{own}" for own in part.curves(None)[name]] for name, part in self.parts.items()}

    def coverages(self, summary: Summary, y: Tensor) -> list[Coverage]:
        return [part.coverages(own, truth)[0] for _, part, own, truth in self._of_summary(summary, y)]


def of_target(summary: Summary, index: int) -> Summary:
    prefix = f"{index}."
    return {key.removeprefix(prefix): values for key, values in summary.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class Independent(Predictive):
    """A summary has each target's entries under its position. The NLL is the sum of the targets' own."""

    parts: list[NumberPredictive]
    stds: list[float]
    draw_count: int

    @property
    def mean(self) -> Tensor:
        return torch.stack([part.mean for part in self.parts], dim=1)

    def _each(self, y: Tensor) -> list[tuple[NumberPredictive, Tensor]]:
        return list(zip(self.parts, y.split(1, 1), strict=True))

    def log_prob(self, y: Tensor) -> Tensor:
        return torch.stack([part.log_prob(own) for part, own in self._each(y)]).sum(0)

    def surprise(self, y: Tensor) -> Tensor:
        return torch.stack([part.surprise(own) for part, own in self._each(y)], dim=1)

    def sample(self, count: int, generator: Generator) -> Tensor:
        """The targets of one sample come from the same draw."""
        draw = torch.randint(self.draw_count, (len(self.mean), count), generator=generator)
        within = torch.rand(len(self.parts), *draw.shape, generator=generator, dtype=torch.float64)
        picks = (draw + within) / self.draw_count
        return torch.stack([part.sample(count, generator, own) for part, own in zip(self.parts, picks, strict=True)], 2)

    def summary(self, levels: Sequence[Level]) -> Summary:
        found = [
            part.summary([own if own.limits is None else own._replace(limits=own.limits[index]) for own in levels])
            for index, part in enumerate(self.parts)
        ]
        shares = [{kind: own[kind] / std**2 for kind in KINDS} for own, std in zip(found, self.stds, strict=True)]
        return _numbered(found) | {kind: torch.stack([own[kind] for own in shares]).mean(0) for kind in KINDS}

    def scores(self, y: Tensor) -> Summary:
        found = [part.scores(own) for part, own in self._each(y)]
        return _numbered(found) | {"nll": torch.stack([own["nll"] for own in found]).sum(0)}


def _numbered(summaries: list[Summary]) -> Summary:
    return {f"{index}.{key}": values for index, own in enumerate(summaries) for key, values in own.items()}
