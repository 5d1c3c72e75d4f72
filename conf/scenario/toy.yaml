# @package _global_
# Six clouds in the plane, two at a time, with the decision boundary drawn at every stage.
defaults:
  - split
  - override /dataset: blobs
  - override /metrics: [accuracy, forgetting, fairness, cost, decision_boundary]

scenario:
  name: toy
  setting: class
  tasks: 3

budget:
  epochs: 20
