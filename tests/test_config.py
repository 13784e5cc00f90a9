import pytest
from helpers import METHODS, configure

from bnnrun.commands.overrides import choices


@pytest.mark.parametrize("recipe", [name for name in choices("recipe") if name != "none"])
def test_every_recipe_composes_by_its_name_alone(recipe):
    config = configure(f"recipe={recipe}")
    assert [config.method.name, config.model.name, config.dataset.name] == recipe.split("_")[:3]


@pytest.mark.parametrize(
    ("settings", "published"),
    [
        ("method=ibnn model=vgg16", (8, 2, 128, 0.05, 1.2, 5e-4, 0.3, 0.75)),
        ("method=ibnn model=vgg16 dataset=cifar100", (8, 2, 128, 0.05, 1.6, 3e-4, 0.3, 0.75)),
        ("method=ibnn model=wrn28x10", (8, 2, 128, 0.1, 2.4, 5e-4, 0.1, 0.5)),
        ("method=ibnn model=wrn28x10 dataset=cifar100", (8, 2, 128, 0.1, 4.8, 5e-4, 0.1, 0.5)),
        ("recipe=ibnn_vgg16_cifar100_k48", (48, 6, 256, 0.1, 19.2, 3e-4, 0.3, 0.75)),
        ("recipe=ibnn_vgg16_cifar100_k64", (64, 8, 256, 0.1, 25.6, 3e-4, 0.3, 0.75)),
        ("recipe=ibnn_wrn28x10_cifar100_k32", (32, 4, 128, 0.1, 19.2, 5e-4, 0.1, 0.5)),
    ],
)
def test_ibnn_recipes_are_the_published_ones(settings, published):
    config = configure(*settings.split())
    m = config.method
    rate = m.variational_lr_per_component * m.components
    ours = (m.components, m.samples, config.trainer.batch_size, m.lr, rate, m.weight_decay, m.prior_std, m.spread)
    assert ours == pytest.approx(published)
    assert (config.trainer.epochs, config.dataset.val_fraction, config.dataset.augment) == (300, 0, True)
    assert (m.optimizer, m.clip, config.model.dropout) == ("sgd", None, 0)


def test_command_line_wins_over_the_recipe():
    config = configure("recipe=ibnn_vgg16_cifar100_k48", "dataset=svhn", "trainer.epochs=2")
    assert (config.dataset.name, config.trainer.epochs, config.method.components) == ("svhn", 2, 48)


@pytest.mark.parametrize("method", METHODS)
def test_image_models_default_to_cifar10(method):
    models = ("mlp", "cnn", "vgg16", "wrn28x10")
    datasets = [configure(f"method={method}", f"model={model}").dataset.name for model in models]
    assert datasets == ["x3-regression", "cifar10", "cifar10", "cifar10"]


@pytest.mark.parametrize("name", ["2024_01", "a=b, [c] (d)", "résumé~", "it's", "1e3", "true"])
def test_users_text_is_kept_as_typed(name):
    assert configure(f"name={name}").name == name


def test_the_automatic_recipe_can_be_switched_off():
    assert configure().trainer.batch_size == 1 and configure("recipe=none").trainer.batch_size is None


def test_ivon_has_one_set_of_defaults_on_a_table():
    table = ["method=ivon", "dataset=table", "dataset.path=t.csv", "dataset.target=y"]
    assert configure(*table, "model=mlp").method == configure(*table).method
    assert configure("method=ivon", "dataset=digits").method == configure("method=ivon", "model=cnn").method
