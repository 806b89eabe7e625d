//! Minimax polynomials, lowest power first. Written by `scripts/fit_polynomials.py`.

#![allow(clippy::approx_constant)]

/// exp(x) = 1 + x + x² p(x), for x in [-0.35, 0.35]. Weighted error 3.4e-09.
pub const EXP: [f32; 5] = [0.49999994, 0.16666517, 0.04166828, 0.008369248, 0.0013820789];

/// 2ˣ = 1 + x p(x), for x in [-0.5, 0.5]. Weighted error 9.3e-08.
pub const EXP2: [f32; 5] = [0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269407];

/// log(1 + x) = x + x² p(x), for x in [-0.293, 0.415]. Weighted error 4.2e-09.
pub const LOG: [f32; 9] = [
    -0.49999988,
    0.33333325,
    -0.25001612,
    0.20002018,
    -0.16608325,
    0.14180398,
    -0.13248366,
    0.12916651,
    -0.07623294,
];

/// tanh(t) = t + t³ p(x) with x = t², for x in [0, 0.0301]. Weighted error 5.5e-08.
pub const TANH: [f32; 2] = [-0.33331266, 0.13110265];

/// erf(t) = t + t p(x) with x = t², for x in [0, 1]. Weighted error 1.3e-09.
pub const ERF: [f32; 7] =
    [0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05];

/// log₂ erfc(1 + x) = p(x), for x in [0, 3]. Weighted error 6.6e-09.
pub const ERFC: [f32; 7] =
    [-2.6684167, -3.8072214, -1.2164007, -0.059708547, 0.013976605, -0.0024128796, 0.00020954342];

/// log₂ Φ(-x) = -1 + x p(x), for x in [0, 6]. Weighted error 1.2e-08.
pub const NORMAL_TAIL: [f32; 8] = [
    -1.1511052,
    -0.45920852,
    -0.052495245,
    0.0070621124,
    -0.00013595799,
    -0.0001865781,
    3.946019e-05,
    -2.8417107e-06,
];
