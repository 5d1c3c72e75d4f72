# On an alarm, raise the step size for a while.
_target_: cl_bench.online.Adaptation
action: boost
window: 50
factor: 10.0
gate: null
cool_down: 100
cost: 10.0
