//! Convolution, pooling and resampling.
