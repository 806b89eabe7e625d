//! A training loop with metrics, logs and checkpoints.
