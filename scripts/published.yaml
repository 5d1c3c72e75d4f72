# Final average accuracy in %, as published: [mean, spread]. A spread of null was not available.
buzzega2020_split_mnist:
  source: >-
    Buzzega et al. 2020, "Dark Experience for General Continual Learning", Sequential MNIST, memory 500.
    The spread is taken to be a standard deviation over 10 runs.
  spread_is_of_runs: 10
  seeds: 10
  cells:
    class:
      joint: [95.57, 0.24]
      naive: [19.60, 0.04]
      replay: [86.12, 1.89]
      agem: [46.66, 5.85]
      der: [90.54, 1.18]
      derpp: [91.00, 1.49]

buzzega2020_rotated_mnist:
  source: The same paper, Rotated MNIST, memory 500.
  spread_is_of_runs: 10
  seeds: 5
  cells:
    domain:
      joint: [95.76, 0.04]
      naive: [67.66, 8.53]
      replay: [88.91, 1.44]
      agem: [80.31, 6.29]
      der: [92.24, 1.12]
      derpp: [92.77, 1.05]

vandeven2022_split_mnist:
  source: >-
    van de Ven, Tuytelaars and Tolias 2022, "Three types of incremental learning", Table 2, from a secondary
    transcription; SI is from van de Ven and Tolias 2019. The spread is a standard error over 20 seeds.
  spread_is_of_runs: null
  seeds: 3
  more_seeds:
    task: { naive: 20 }
    domain: { naive: 20, ewc: 20, si: 20, lwf: 20, agem: 20 }
  notes:
    - >-
      `naive` in the task setting has the paper's 20 seeds. Rounding alone moves one of its runs by five points, and its
      first three seeds, at 91.31 ± 1.31, are a miss.
    - >-
      iCaRL's cell rests on a detail of the authors' code: it divides the teacher's logits by 2 before the
      sigmoid, which the original iCaRL does not. The protocol sets `strategy.icarl.temperature=2`; at 1, the
      same seeds give 90.37 ± 0.60, a miss.
    - >-
      In the domain setting the class order moves a result by many points. Its noisy cells have the paper's 20 seeds,
      which settles only `agem`. No number of seeds can settle `agem` in the class setting, nor the inconclusive cells of
      the other two tables: three of the paper's own standard errors are over 5 points.
  cells:
    task:
      naive: [84.32, 0.99]
      joint: [99.67, 0.03]
      ewc: [99.06, 0.15]
      si: [99.09, 0.15]
      lwf: [99.60, 0.03]
      agem: [98.54, 0.10]
    domain:
      naive: [60.13, 1.66]
      joint: [98.59, 0.05]
      ewc: [63.03, 1.58]
      si: [65.36, 1.57]
      lwf: [71.18, 1.42]
      replay: [93.75, null]
      agem: [87.67, 1.33]
    class:
      naive: [19.89, 0.02]
      joint: [98.17, 0.04]
      ewc: [20.64, 0.52]
      si: [19.99, 0.06]
      lwf: [21.89, 0.32]
      replay: [88.79, null]
      agem: [65.10, 3.64]
      icarl: [92.5, null]
