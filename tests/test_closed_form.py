import numpy as np
import pytest
import torch
from helpers import quick_run
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge as ScikitRidge
from sklearn.neighbors import NearestCentroid

from cl_bench.models import RandomConv
from cl_bench.scenarios import Blurry, ClassSplit
from cl_bench.strategies import NCM, SLDA, Ridge


def features(result, split):
    return result.model.features(split.x).detach().double().numpy()


@pytest.mark.filterwarnings("ignore:.*within_class_std_dev")
@pytest.mark.parametrize(
    ("ours", "theirs"), [(NCM(), NearestCentroid()), (SLDA(0.1), LinearDiscriminantAnalysis("lsqr", shrinkage=0.1))]
)
def test_predictions_equal_scikit_learns_joint_fit(digits, ours, theirs):
    result = quick_run(ClassSplit(digits, setting="class"), ours)
    expected = theirs.fit(features(result, digits.train), digits.train.y).predict(features(result, digits.test))
    assert result.predict(digits.test.x).tolist() == expected.tolist()
    assert result.metrics["steps"] == result.metrics["trainable_parameters"] == 0


@pytest.mark.parametrize("scenario", [ClassSplit, Blurry])
def test_ridge_equals_scikit_learns_joint_fit_in_any_task_order(digits, scenario):
    result = quick_run(scenario(digits, setting="class", shuffle_classes=True), Ridge(400))
    x = features(result, digits.train)
    joint = ScikitRidge(alpha=400 * x.var(0).mean()).fit(x, np.eye(10)[digits.train.y])
    weight, bias = result.strategies["ridge"].solution
    assert weight.numpy() == pytest.approx(joint.coef_, abs=1e-4)
    assert bias.numpy() == pytest.approx(joint.intercept_, abs=1e-4)


@pytest.mark.parametrize("strategy", [Ridge(0.01), SLDA(1e-5)])
def test_a_faint_penalty_survives_rounding_with_more_features_than_samples(digits, strategy):
    scenario = ClassSplit(digits, setting="class", samples_per_task=60)
    assert quick_run(scenario, strategy, RandomConv(filters=64)).metrics["average_accuracy"] > 0.9


def test_random_filters_ignore_brightness_and_make_ridge_strong(digits):
    result = quick_run(ClassSplit(digits, setting="class"), Ridge(), RandomConv(filters=48))
    [filters] = result.model.backbone.parameters()
    torch.testing.assert_close(filters.flatten(1).sum(1), torch.zeros(48))
    assert result.metrics["average_accuracy"] > 0.96
