# On an alarm, relearn the latest rounds alone.
_target_: cl_bench.online.Adaptation
action: refit
window: 50
gate: null
cool_down: 100
cost: 10.0
