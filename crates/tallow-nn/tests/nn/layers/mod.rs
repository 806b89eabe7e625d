//! Layers, losses and weights.
