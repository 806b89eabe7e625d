//! Convolution, pooling and the backward kernels against the reference back end.
