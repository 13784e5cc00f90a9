"""The benchmark's baselines: each method written the obvious way, straight from its equations."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bnnrun.nn.surgery import replace_layers

Step = Callable[[], object]
Batches = Iterator[tuple[Tensor, Tensor]]


def bgd_step(network: nn.Module, x: Tensor, y: Tensor, draws: int = 10, sigma0: float = 0.01) -> Step:
    """A Python loop over the draws and the parameters."""
    parameters = list(network.parameters())
    means = [parameter.detach().clone() for parameter in parameters]
    sigmas = [torch.full_like(mean, sigma0) for mean in means]

    def step() -> None:
        a, c = ([torch.zeros_like(mean) for mean in means] for _ in range(2))
        for _ in range(draws):
            noises = [torch.randn_like(mean) for mean in means]
            for parameter, mean, sigma, noise in zip(parameters, means, sigmas, noises, strict=True):
                parameter.data = mean + sigma * noise
            gradients = torch.autograd.grad(F.cross_entropy(network(x), y, reduction="sum"), parameters)
            for index, (gradient, noise) in enumerate(zip(gradients, noises, strict=True)):
                a[index] += gradient
                c[index] += gradient * noise
        for mean, sigma, a_sum, c_sum in zip(means, sigmas, a, c, strict=True):
            h = sigma * c_sum / (2 * draws)
            mean -= sigma**2 * a_sum / draws
            sigma *= torch.sqrt(1 + h**2) - h

    return step


class ImplicitLayer(nn.Module):
    """One iBNN layer, with distribution objects for its draws and its KL."""

    def __init__(self, layer: nn.Linear | nn.Conv2d, components: int) -> None:
        super().__init__()
        self.layer, self.bias, layer.bias = layer, layer.bias, None
        self.mean = nn.Parameter(1 + 0.5 * torch.randn(components, layer.weight.shape[1] + 1))
        self.rho = nn.Parameter(torch.full_like(self.mean, -3.0))

    def forward(self, x: Tensor) -> Tensor:
        component = torch.arange(len(x), device=x.device) % len(self.mean)
        z = Normal(self.mean[component], F.softplus(self.rho[component])).rsample()
        positions = [1] * (x.dim() - 2)
        z = z.view(*z.shape, *positions)
        return self.layer(x * z[:, :-1]) + self.bias.view(-1, *positions) * z[:, -1:]

    def kl(self) -> Tensor:
        average = Normal(self.mean.mean(0), F.softplus(self.rho).square().sum(0).sqrt() / len(self.mean))
        return kl_divergence(average, Normal(1.0, 0.3)).sum()


def ibnn_step(
    network: nn.Module, batches: Batches, device: torch.device, samples: int = 2, components: int = 8
) -> Step:
    """In float32 and the default memory layout, with the loss read back each step."""
    replace_layers(network, lambda m: ImplicitLayer(m, components) if isinstance(m, nn.Linear | nn.Conv2d) else m)
    network.to(device, memory_format=torch.contiguous_format)
    layers = [module for module in network.modules() if isinstance(module, ImplicitLayer)]
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9, nesterov=True, weight_decay=5e-4)

    def step() -> float:
        x, y = (part.to(device).repeat_interleave(samples, dim=0) for part in next(batches))
        loss = F.cross_entropy(network(x), y) + sum(layer.kl() for layer in layers) / 50_000
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


class AugmentedImages(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels
        augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*augment, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def per_image_batches(images: np.ndarray, labels: np.ndarray, batch_size: int, workers: int) -> Batches:
    loader = DataLoader(
        AugmentedImages(images, labels), batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    while True:
        yield from loader


def bayesian_torch_step(network: nn.Module, x: Tensor, y: Tensor, kind: str) -> Step:
    """Mean-field VI by the bayesian-torch package. `kind` is "Reparameterization" or "Flipout"."""
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    start = {"prior_mu": 0.0, "prior_sigma": 1.0, "posterior_mu_init": 0.0, "posterior_rho_init": -5.0}
    dnn_to_bnn(network, start | {"type": kind, "moped_enable": False, "moped_delta": 0.5})
    optimizer = torch.optim.Adam(network.to(x.device).parameters(), lr=1e-3)

    def step() -> None:
        loss = F.cross_entropy(network(x), y) + get_kl_loss(network) / len(y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
