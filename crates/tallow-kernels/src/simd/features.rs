//! Compiling an expression with an instruction set's features.

/// What the compiler may use for a type of register. Code names such a type only through a dispatch, which has
/// checked that the processor has them.
pub(crate) trait Target {
    const FEATURES: Features;
}

/// The numbers are those that [`enter`] lists.
pub(crate) enum Features {
    Baseline = 0,
    #[cfg(target_arch = "x86_64")]
    Avx2 = 1,
    #[cfg(target_arch = "x86_64")]
    Avx512 = 2,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni = 3,
    #[cfg(target_arch = "x86_64")]
    AvxVnni = 4,
    #[cfg(target_arch = "aarch64")]
    DotProduct = 5,
}

/// Evaluates an expression compiled for the [`Target`] `$target`, in a function of its own.
///
/// That function is defined where the macro is used. So a profile names the kernel, and a build can compile
/// kernels in parallel and keep those that didn't change.
macro_rules! enter {
    ($target:ty, $kernel:expr) => {{
        let kernel = $crate::simd::features::called_once(
            #[inline(always)]
            || $kernel,
        );
        $crate::simd::features::enter!(@among $target, kernel, [
            "x86_64" 1 avx2 "avx2,fma,f16c",
            "x86_64" 2 avx512 "avx512f,avx512bw,avx512dq,avx512vl",
            "x86_64" 3 avx512_vnni "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni",
            "x86_64" 4 avx_vnni "avx2,fma,f16c,avxvnni",
            "aarch64" 5 dot_product "dotprod",
        ])
    }};
    (@among $target:ty, $kernel:ident, [$($arch:literal $number:literal $function:ident $features:literal,)*]) => {
        // Only a match on a constant number keeps the other arms from being compiled.
        match const { <$target as $crate::simd::features::Target>::FEATURES as u8 } {
            $(#[cfg(target_arch = $arch)]
            #[allow(unused_unsafe)]
            $number => {
                #[target_feature(enable = $features)]
                #[inline(never)]
                fn $function<R>(kernel: impl FnOnce() -> R) -> R {
                    kernel()
                }
                // SAFETY: a target is only named on a processor that has its features.
                unsafe { $function($kernel) }
            })*
            _ => {
                #[inline(never)]
                fn baseline<R>(kernel: impl FnOnce() -> R) -> R {
                    kernel()
                }
                baseline($kernel)
            }
        }
    };
}
pub(crate) use enter;

/// Any other kind of closure would be called through a shim, which is not inlined.
#[inline(always)]
pub(crate) fn called_once<R, F: FnOnce() -> R>(closure: F) -> F {
    closure
}
