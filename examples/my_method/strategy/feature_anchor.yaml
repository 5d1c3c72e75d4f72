# @package strategy.feature_anchor
# Keeps the features close to those after the last task.
_target_: feature_anchor.FeatureAnchor
strength: 1.0
