// Unsigned 64-bit integers as two words, the low one first.

fn add_long(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn sub_long(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn lt_long(a: vec2u, b: vec2u) -> bool {
    return select((a.y < b.y), (a.x < b.x), a.y == b.y);
}

fn shl_long(a: vec2u, by: u32) -> vec2u {
    let within = by & 31u;
    let low = a.x << within;
    // Two shifts, since one of 32 would be taken as 0.
    let carried = (a.x >> 1u) >> (31u - within);
    return select(vec2u(low, (a.y << within) | carried), vec2u(0u, low), by >= 32u);
}

fn shr_long(a: vec2u, by: u32) -> vec2u {
    let within = by & 31u;
    let high = a.y >> within;
    let carried = (a.y << 1u) << (31u - within);
    return select(vec2u((a.x >> within) | carried, high), vec2u(high, 0u), by >= 32u);
}

fn whole_product(a: u32, b: u32) -> vec2u {
    let lowest = (a & 0xffffu) * (b & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (lowest >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn mul_long(a: vec2u, b: vec2u) -> vec2u {
    return whole_product(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

fn div_long(a: vec2u, b: vec2u) -> vec2u {
    if ((a.y | b.y) == 0u) { return vec2u(a.x / b.x, 0u); }
    var quotient = vec2u(0u);
    var rest = a;
    for (var bit = 64u; bit > 0u && !lt_long(rest, b); bit--) {
        if (!lt_long(shr_long(rest, bit - 1u), b)) {
            rest = sub_long(rest, shl_long(b, bit - 1u));
            quotient |= shl_long(vec2u(1u, 0u), bit - 1u);
        }
    }
    return quotient;
}

fn long_to_f32(a: vec2u) -> f32 {
    // The bits that don't fit a word only matter as a tie-breaker, so the result is rounded once.
    let dropped = 32u - countLeadingZeros(a.y);
    let kept = shr_long(a, dropped);
    let is_inexact = any(shl_long(kept, dropped) != a);
    return f32(kept.x | u32(is_inexact)) * bitcast<f32>((127u + dropped) << 23u);
}

fn long_to_f64(a: vec2u) -> f64 {
    return f64(a.y) * 4294967296.0lf + f64(a.x);
}

fn f32_to_long(x: f32) -> vec2u {
    let high = floor(x * 0x1p-32f);
    return vec2u(u32(x - high * 0x1p32f), u32(high));
}

fn f64_to_long(x: f64) -> vec2u {
    let high = floor(x / 4294967296.0lf);
    return vec2u(u32(x - high * 4294967296.0lf), u32(high));
}
