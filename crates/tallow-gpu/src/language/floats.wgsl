// C's functions of `float`, to a few units in the last place and with its special values.
//
// WGSL's own sine and its relatives may be off by 2^-11, and most of its functions leave infinities undefined.
// The series here are Taylor's unless they say otherwise.

fn float_of(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return float_of(0x7f800000u);
}

fn not_a_number() -> f32 {
    return float_of(0x7fc00000u);
}

fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}

fn is_nan(x: f32) -> bool {
    return magnitude_bits(x) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return magnitude_bits(x) < 0x7f800000u;
}

fn signed_as(magnitude: f32, sign: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(sign) & 0x80000000u));
}

fn from_half(bits: u32) -> f32 {
    // `unpack2x16float` may flush subnormal halves to zero, and many quantized blocks have one as their scale.
    let subnormal = signed_as(f32(bits & 0x3ffu) * 0x1p-24f, float_of(bits << 16u));
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}

fn to_half(x: f32) -> u32 {
    // `pack2x16float` may round either way, and is undefined past the largest half.
    let bits = magnitude_bits(x);
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let rounded = select(normal, u32(round(abs(x) * 0x1p24f)), bits < 0x38800000u);
    return select(rounded, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn expm1_float(x: f32) -> f32 {
    let tail = 1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040));
    let series = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * tail)));
    return select(exp(x) - 1, series, abs(x) < 0.35);
}

fn log_of_one_plus_small(x: f32) -> f32 {
    let s = x / (2 + x);
    let z = s * s;
    return 2 * s * (1 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9)))));
}

fn log_float(x: f32) -> f32 {
    let ordinary = select(log(x), log_of_one_plus_small(x - 1), abs(x - 1) < 0.35);
    let positive = select(x, ordinary, is_finite(x));
    return select(select(positive, not_a_number(), x < 0), -infinity(), x == 0);
}

fn log1p_float(x: f32) -> f32 {
    return select(log_float(1 + x), log_of_one_plus_small(x), abs(x) < 0.35);
}

fn joined_bits(high: u32, low: u32, skipped: u32) -> u32 {
    return shl_long(vec2u(low, high), skipped).y;
}

fn sine_and_cosine(x: f32) -> vec2f {
    // Quarter turns are counted in integers, from the 96 bits of 2 / pi that matter at this exponent.
    var digits = array<u32, 8>(
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
    );
    let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
    let first = max(magnitude_bits(x) >> 23u, 120u) - 120u;
    let word = first / 32u;
    let high = mantissa * joined_bits(digits[word], digits[word + 1u], first % 32u);
    let middle = whole_product(mantissa, joined_bits(digits[word + 1u], digits[word + 2u], first % 32u));
    let low = whole_product(mantissa, joined_bits(digits[word + 2u], digits[word + 3u], first % 32u));
    let turns = add_long(middle, vec2u(low.y, high));
    let fraction = shl_long(turns, 2u);
    let is_behind = fraction.y >= 0x80000000u;
    let distance = long_to_f32(select(fraction, ~fraction, is_behind)) * (0x1p-64f * 1.57079633);

    let is_small = abs(x) < 0.785;
    let quadrant = select((turns.y >> 30u) + u32(is_behind), 0u, is_small);
    let r = select(select(distance, -distance, is_behind), abs(x), is_small);
    let z = r * r;
    let sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
    let cosine = 1 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 - z * (1.0 / 3628800)))));
    var both = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quadrant & 1u) != 0u);
    both = select(both, -both, (quadrant & 2u) != 0u);
    return select(vec2f(not_a_number()), vec2f(both.x * signed_as(1.0, x), both.y), is_finite(x));
}

fn sin_float(x: f32) -> f32 {
    return sine_and_cosine(x).x;
}

fn cos_float(x: f32) -> f32 {
    return sine_and_cosine(x).y;
}

fn tan_float(x: f32) -> f32 {
    let both = sine_and_cosine(x);
    return both.x / both.y;
}

fn atan2_float(y: f32, x: f32) -> f32 {
    let is_steep = abs(y) > abs(x);
    let slope = select(abs(y), abs(x), is_steep) / select(abs(x), abs(y), is_steep);
    let ratio = select(slope, f32(y != 0), abs(x) == abs(y));
    let is_far = ratio > 0.41421356;
    let t = select(ratio, (ratio - 1) / (ratio + 1), is_far);
    let z = t * t;
    let tail = 1.0 / 9 + z * (-1.0 / 11 + z * (1.0 / 13 - z * (1.0 / 15)));
    var angle = select(0.0, 0.785398163, is_far) + t + t * z * (-1.0 / 3 + z * (1.0 / 5 + z * (-1.0 / 7 + z * tail)));
    angle = select(angle, 1.57079633 - angle, is_steep);
    angle = select(angle, 3.14159265 - angle, bitcast<i32>(x) < 0);
    return select(signed_as(angle, y), not_a_number(), is_nan(x) || is_nan(y));
}

fn atan_float(x: f32) -> f32 {
    return atan2_float(x, 1.0);
}

fn other_side(x: f32) -> f32 {
    return select(sqrt((1 - x) * (1 + x)), not_a_number(), abs(x) > 1);
}

fn asin_float(x: f32) -> f32 {
    return atan2_float(x, other_side(x));
}

fn acos_float(x: f32) -> f32 {
    return atan2_float(other_side(x), x);
}

fn cosh_float(x: f32) -> f32 {
    // By its root, since the exponential overflows before half of it does.
    let root = exp(abs(x) / 2);
    return 0.5 * root * root + 0.5 * exp(-abs(x));
}

fn sinh_float(x: f32) -> f32 {
    let growth = expm1_float(abs(x));
    return signed_as(select(0.5 * (growth + growth / (growth + 1)), cosh_float(x), abs(x) > 10), x);
}

fn tanh_float(x: f32) -> f32 {
    let growth = expm1_float(2 * abs(x));
    return signed_as(select(growth / (growth + 2), 1.0, abs(x) > 10), x);
}

fn asinh_float(x: f32) -> f32 {
    let moderate = log1p_float(abs(x) + x * x / (1 + sqrt(1 + x * x)));
    return signed_as(select(moderate, log_float(abs(x)) + 0.693147181, abs(x) > 1e9), x);
}

fn acosh_float(x: f32) -> f32 {
    let moderate = log1p_float(x - 1 + sqrt((x - 1) * (x + 1)));
    return select(select(moderate, log_float(x) + 0.693147181, x > 1e9), not_a_number(), x < 1);
}

fn atanh_float(x: f32) -> f32 {
    let inside = select(0.5 * log1p_float(2 * abs(x) / (1 - abs(x))), infinity(), abs(x) == 1);
    return select(signed_as(inside, x), not_a_number(), abs(x) > 1);
}

fn erfc_float(x: f32) -> f32 {
    // A least-squares fit of ln(erfc(x) / t) + x * x, within 3e-7 until the result underflows.
    let t = 1 / (1 + abs(x) / 2);
    let u = t - 0.5;
    let tail = -0.155463203 + u * (0.27787488 + u * (0.0824251639 + u * (-0.233233846 + u * 0.0699625725)));
    let fit = -0.671793806 + u * (1.34528573 + u * (0.189306729 + u * (-0.375057034 + u * tail)));
    let upper = t * exp(fit - x * x);
    return select(upper, 2 - upper, x < 0);
}

fn erf_float(x: f32) -> f32 {
    let z = x * x;
    let tail = 1.0 / 216 + z * (-1.0 / 1320 + z * (1.0 / 9360));
    let series = 1.12837917 * x * (1 + z * (-1.0 / 3 + z * (1.0 / 10 + z * (-1.0 / 42 + z * tail))));
    return select(signed_as(1 - erfc_float(abs(x)), x), series, abs(x) < 0.6);
}

fn erfinv_float(y: f32) -> f32 {
    // Newton's method, on the logarithm of `erfc` where that keeps more digits.
    let goal = abs(y);
    var x = sqrt(-log1p_float(-goal) - log1p_float(goal));
    x = select(x, goal, goal < 0.1);
    for (var step = 0; step < 5; step++) {
        let tail = erfc_float(x);
        let miss = select(log_float(tail / (1 - goal)) * tail, goal - erf_float(x), goal < 0.5);
        x += miss / (1.12837917 * exp(-x * x));
    }
    return select(signed_as(select(x, infinity(), goal == 1), y), not_a_number(), goal > 1 || is_nan(y));
}

fn fmod_float(a: f32, b: f32) -> f32 {
    if (!is_finite(a) || is_nan(b) || b == 0) { return not_a_number(); }
    if (abs(a) < abs(b)) { return a; }
    // Long division of the mantissas, which is exact.
    let bits = vec2u(magnitude_bits(a), magnitude_bits(b));
    let exponents = max(bits >> vec2u(23u), vec2u(1u));
    let mantissas = bits - ((exponents - 1u) << vec2u(23u));
    var rest = mantissas.x % mantissas.y;
    for (var left = exponents.x - exponents.y; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % mantissas.y;
    }
    return signed_as(f32(rest) * 0x1p-23f * float_of(exponents.y << 23u), a);
}

fn pow_float(a: f32, b: f32) -> f32 {
    if (b == 0 || a == 1) { return 1.0; }
    let is_whole = floor(b) == b;
    if (is_nan(a) || is_nan(b) || (a < 0 && is_finite(a) && !is_whole)) { return not_a_number(); }
    var magnitude = select(exp(b * log_float(abs(a))), 1.0, a == -1);
    if (is_whole && abs(b) < 32) {
        // By squaring, so that small powers of small integers are exact.
        var square = abs(a);
        magnitude = 1.0;
        for (var bits = u32(abs(b)); bits > 0u; bits >>= 1u) {
            magnitude *= select(1.0, square, (bits & 1u) != 0u);
            square *= square;
        }
        magnitude = select(magnitude, 1 / magnitude, b < 0);
    }
    return select(magnitude, signed_as(magnitude, a), is_whole && floor(b / 2) != b / 2);
}
