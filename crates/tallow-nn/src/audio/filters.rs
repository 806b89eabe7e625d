//! Banks of triangular filters on the mel scale, as `[bins, bands]` matrices over a spectrum from 0 to `top` hertz.

use tallow_core::{DType, Tensor};

/// Slaney's scale is linear up to this frequency, which is 15 mel, and above it has 27 mel to each factor of 6.4.
const KNEE: f64 = 1000.0;

/// Filters of equal area that are triangles in hertz, as librosa's are.
pub(super) fn slaney(bins: usize, bands: usize, top: f64) -> Tensor {
    let step = 6.4f64.ln() / 27.0;
    let mels = evenly(15.0 + (top / KNEE).ln() / step, bands.saturating_add(2));
    let corners = mels.lt(15).select(&mels / 15, ((&mels - 15) * step).exp()) * KNEE;
    let widths = corners.narrow(0, 2, bands) - corners.narrow(0, 0, bands);
    (triangles(&evenly(top, bins), &corners) * 2 / widths).cast(DType::F32)
}

/// Filters of height 1 that are triangles in mel, as Kaldi's are. The last ends at `highest` hertz.
pub(super) fn kaldi(bins: usize, bands: usize, top: f64, highest: f64) -> Tensor {
    let mel = |hertz: Tensor| (hertz / 700).log1p();
    triangles(&mel(evenly(top, bins)), &(evenly(1.0, bands + 2) * mel(Tensor::new(highest)))).cast(DType::F32)
}

/// The height at each of `places` of the triangle that each three neighbouring `corners` make.
fn triangles(places: &Tensor, corners: &Tensor) -> Tensor {
    let [left, peak, right] = [0, 1, 2].map(|start| corners.narrow(0, start, corners.dim(0) - 2));
    let places = places.unsqueeze(1);
    ((&places - &left) / (&peak - &left)).minimum((&right - &places) / (&right - &peak)).maximum(0)
}

/// `count` values from 0 to `last`.
fn evenly(last: f64, count: usize) -> Tensor {
    Tensor::arange(count).cast(DType::F64) * (last / (count - 1) as f64)
}
