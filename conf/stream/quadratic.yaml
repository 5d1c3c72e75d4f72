# The squared distance to a fixed, drifting, jumping or periodic optimum.
_target_: cl_bench.online.streams.Quadratic
optimum: fixed # or drifting, jumping, periodic
dimensions: 10
noise: 0.3
noise_shape: uniform # or normal
radius: 1.0
centre: 0.5
speed: 0.001
period: 500
changes: 3
