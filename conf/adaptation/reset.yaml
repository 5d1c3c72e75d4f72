# On an alarm, forget everything.
_target_: cl_bench.online.Adaptation
action: reset
gate: null
cool_down: 100
cost: 10.0
