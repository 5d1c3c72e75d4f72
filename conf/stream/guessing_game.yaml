# Guess a number in [0, 1] and pay the squared error.
_target_: cl_bench.online.streams.GuessingGame
targets: random # or adversarial
