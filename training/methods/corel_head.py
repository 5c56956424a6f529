"""The head of `corel-mobilenet`: ridge regression on MobileNetV3's features, combined with its ImageNet classifier.

A few hundred negatives cannot cover every near miss, but ImageNet has a class for most of them: ambulance, truck, dog.
So a Corel class gains from the best of its related ImageNet classes, and rejection from the best unrelated one.
"""

from dataclasses import dataclass

import numpy as np
import timm
import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from training.methods import mobilenet
from training.methods.contract import Examples, Fitted, Run, constant

# Indices of the ImageNet-1k classes that show each Corel subject. ImageNet has no class for people.
_RELATED_IMAGENET_CLASSES = {
    "beach": (975, 976, 977, 978),  # lakeside, promontory, sandbar, seashore
    # Barn, beacon, bell cote, boathouse, castle, church, cinema, dome, mobile home, monastery, mosque, obelisk, palace,
    # pedestal, planetarium, prison, stupa, tile roof, triumphal arch, vault.
    "buildings": (425, 437, 442, 449, 483, 497, 498, 538, 660, 663, 668, 682, 698, 708, 727, 743, 832, 858, 873, 884),
    "buses": (654, 779, 874),  # minibus, school bus, trolleybus
    "dinosaurs": (51,),  # triceratops
    "elephants": (101, 385, 386),  # tusker, Indian elephant, African elephant
    "flowers": (738, 883, 946, 984, 985, 986, 989),  # flowerpot, vase, cardoon, rapeseed, daisy, lady's slipper, hip
    "food": (*range(923, 946), *range(948, 958), *range(959, 966)),  # dishes, vegetables and fruit
    "horses": (339, 603),  # sorrel, horse cart
    "mountains": (970, 972, 975, 976, 979, 980),  # alp, cliff, lakeside, promontory, valley, volcano
}
_PEOPLE_CLASS = "africa"
_MASKED_SCORE = -100.0


@dataclass(frozen=True)
class HeadConfig:
    """The constants of one backbone's head. With ridge scores r and ImageNet scores z, the logits are:

    class c:    r[c] + related_weight * max(z[related to c])
    rejection:  negative_weight * r[negatives] + people_rejection_weight * r[africa]
                + unrelated_weight * max(z[related to no class]) + rejection_bias
    """

    backbone_name: str
    ridge_penalty: float
    negative_sample_weight: float
    related_weight: float
    unrelated_weight: float
    negative_weight: float
    people_related_score: float
    """Replaces the ImageNet score that `africa` lacks."""
    people_rejection_weight: float
    """Trades the recall of `africa` for fewer labels on other photos of people."""
    rejection_bias: float


# Both were chosen by cross-validation on the training set, and on the tuning split of the photos from other sources.
MAIN = HeadConfig(
    backbone_name=mobilenet.LARGE_WEIGHTS,
    ridge_penalty=3.0,
    negative_sample_weight=1.0,
    related_weight=0.6,
    unrelated_weight=1.8,
    negative_weight=0.6,
    people_related_score=0.2,
    people_rejection_weight=0.8,
    rejection_bias=-0.64,
)
FIRST_STAGE = HeadConfig(
    backbone_name=mobilenet.SMALL_WEIGHTS,
    ridge_penalty=0.2,
    negative_sample_weight=0.3,
    related_weight=1.0,
    unrelated_weight=2.0,
    negative_weight=0.5,
    people_related_score=0.05,
    people_rejection_weight=0.5,
    rejection_bias=0.12,
)


class _CorelHead(nn.Module):
    """Maps features (N, D) to logits (N, classes + 1), of which the last is for rejection.

    `ridge_weights` has shape (classes + 1, D), and `imagenet_weights` (1000, D).
    """

    def __init__(
        self, ridge_weights: np.ndarray, imagenet_weights: np.ndarray, classes: tuple[str, ...], config: HeadConfig
    ) -> None:
        super().__init__()
        self.class_count = len(classes)
        people_index = classes.index(_PEOPLE_CLASS)

        linear_weights = ridge_weights.copy()
        linear_weights[-1] *= config.negative_weight
        linear_weights[-1] += config.people_rejection_weight * ridge_weights[people_index]
        weights = np.vstack([linear_weights, imagenet_weights])
        bias = np.zeros(len(weights))
        bias[people_index] = config.related_weight * config.people_related_score
        bias[self.class_count - 1] = config.rejection_bias
        self.weights = constant(weights.T)
        self.bias = constant(bias)

        is_member = np.zeros((self.class_count, len(imagenet_weights)), bool)
        group_weights = np.zeros(self.class_count)
        for name, imagenet_indices in _RELATED_IMAGENET_CLASSES.items():
            is_member[classes.index(name), imagenet_indices] = True
            group_weights[classes.index(name)] = config.related_weight
        is_member[-1] = ~is_member.any(axis=0)
        group_weights[-1] = config.unrelated_weight
        self.group_mask = constant(np.where(is_member, 0, _MASKED_SCORE))
        self.group_weights = constant(group_weights)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        # Few-shot models cut the graph at its last Gemm, so the head must start with its only one.
        scores = torch.addmm(self.bias, features, self.weights)
        linear_scores = scores[:, : self.class_count]
        imagenet_scores = scores[:, None, self.class_count :]
        best_group_scores = (imagenet_scores + self.group_mask).topk(1).values.squeeze(2)
        return linear_scores + self.group_weights * best_group_scores, features


def fit(examples: Examples, run: Run, config: HeadConfig = MAIN) -> Fitted:
    """Fit the head on `examples`, whose inputs are `mobilenet.Backbone` features. The last class is the negatives."""
    targets = np.eye(len(examples.classes))[examples.labels]
    is_negative = examples.labels == len(examples.classes) - 1
    sample_weights = np.where(is_negative, config.negative_sample_weight, 1)
    ridge = Ridge(alpha=config.ridge_penalty, fit_intercept=False)
    ridge.fit(examples.inputs, targets, sample_weight=sample_weights)
    pretrained = timm.create_model(config.backbone_name, pretrained=True)
    imagenet_weights = pretrained.state_dict()["classifier.weight"].numpy()
    return Fitted(_CorelHead(ridge.coef_, imagenet_weights, examples.classes, config))
