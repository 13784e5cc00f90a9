import pytest
import torch
from helpers import configure, each_method, prepare

from bnnrun.nn.implicit import to_implicit

NARROW = [["model=cnn"], ["model=wrn28x10", "model.depth=10", "model.width=1"]]
NARROW += [["model=resnet18", "model.width=8"], ["model=quicknet", "model.widths=[16,32,32]"]]


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_published_parameter_counts():
    vgg = configure("method=ibnn", "model=vgg16").model.build((3, 32, 32), 10)
    assert size(vgg) == 15_245_130
    assert size(to_implicit(vgg, components=8)) == 15_245_130 + 84_272
    assert size(configure("model=wrn28x10").model.build((3, 32, 32), 10)) == 36_489_290
    assert size(configure("model=resnet18").model.build((3, 32, 32), 10)) == 11_173_962


@pytest.mark.parametrize("model", [*NARROW, ["model=vgg16"]], ids=str)
def test_image_models_take_any_size(model):
    network = configure(*model).model.build((2, 8, 8), 3).eval()
    for height, width in ((8, 8), (9, 37)):
        x = torch.randn(2, 2, height, width)
        torch.testing.assert_close(network(x), torch.cat([network(x[:1]), network(x[1:])]), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("method", each_method())
@pytest.mark.parametrize("model", NARROW, ids=str)
def test_every_method_fits_a_batch_with_image_models(method, model):
    setup = prepare(f"method={method}", *model, "dataset=digits")
    batch = next(setup.plan.batches(0))
    losses = [setup.stepper(batch, step, step / 100).item() for step in range(25)]
    assert losses[-1] < 0.85 * losses[0]


def test_quicknet_whitens_the_training_images_patches():
    setup = prepare("method=sgd", "model=quicknet", "dataset=digits")
    halves = setup.method.network[0](setup.model.preprocess(setup.data.train.examples()))[:, :, ::2, ::2]
    patches = (halves[:, :4] - halves[:, 4:]).movedim(1, -1).reshape(-1, 4)
    torch.testing.assert_close(patches.T @ patches / len(patches), torch.eye(4), atol=0.01, rtol=0)
