defaults:
  - run
  - _self_
  - stream: guessing_game
  - learner: ftl
  - detector: none
  - adaptation: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

rounds: null # null: 2,000, or a table's rows
repeats: null # null: 20, or 1 for a table
delay: 0 # rounds until a label arrives
objective: total_loss # the metric that a tuning sweeper is given
