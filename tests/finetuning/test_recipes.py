import pytest

from twostage.backbones.presets import PRESETS
from twostage.finetuning import recipes


@pytest.mark.parametrize(
    ("backbone", "has_bfloat16", "cores", "images", "epochs"),
    [
        ("resnet50", True, 2, 4800, 15),
        ("resnet50", False, 2, 4800, 3),
        ("resnet50", False, 8, 4800, 12),
        ("mobilenetv2", False, 2, 4800, 16),
        ("dinov2-small-lesion", True, 2, 4800, 6),
        ("dinov2-base-lesion", True, 8, 4800, 6),
        ("dinov2-small-lesion", False, 2, 20_000, 3),
        ("dinov2-small-lesion", False, 2, 100, 30),
    ],
)
def test_the_default_length_suits_the_processor(backbone, has_bfloat16, cores, images, epochs, monkeypatch):
    monkeypatch.setattr(recipes, "is_quick_in_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(recipes, "cores", lambda: cores)
    assert recipes.epochs_on_this_cpu(recipes.BACKBONE_RECIPES["tuned"], PRESETS[backbone], images) == epochs
