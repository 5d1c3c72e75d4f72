# @package strategy.generative_replay
# Replays the samples of a VAE, labelled by the last task's model.
_target_: cl_bench.strategies.GenerativeReplay
hidden: [400, 400] # of the encoder; the decoder mirrors it
latents: 100
generator_weight: null # of the VAE's loss; null: tuned for the optimiser
