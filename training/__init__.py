"""The training loop, run directories, checkpoints and the predictor."""
