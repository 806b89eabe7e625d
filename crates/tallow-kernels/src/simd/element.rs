//! The types that matrices are stored in. Arithmetic is always in `f32`.

use half::{bf16, f16};

use super::{MAX_WIDTH, Vector};

/// The pointers passed to these methods must be valid as for those of [`Vector`].
pub(crate) trait Element: Copy + Default + Into<f32> + Send + Sync + 'static {
    unsafe fn load<V: Vector>(from: *const Self) -> V;
    unsafe fn store<V: Vector>(vector: V, to: *mut Self);

    #[inline(always)]
    unsafe fn load_partial<V: Vector>(from: *const Self, count: usize) -> V {
        let mut padded = [Self::default(); MAX_WIDTH];
        // SAFETY: the caller vouches for `count` elements, and `padded` holds any vector.
        unsafe {
            from.copy_to_nonoverlapping(padded.as_mut_ptr(), count);
            Self::load(padded.as_ptr())
        }
    }
}

macro_rules! element {
    ($element:ty: $load:ident, $store:ident $(, $load_partial:ident)?) => {
        impl Element for $element {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: the caller's promise is the same.
                unsafe { V::$load(from) }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>(vector: V, to: *mut Self) {
                // SAFETY: the caller's promise is the same.
                unsafe { vector.$store(to) }
            }

            $(
                #[inline(always)]
                unsafe fn load_partial<V: Vector>(from: *const Self, count: usize) -> V {
                    // SAFETY: the caller's promise is the same.
                    unsafe { V::$load_partial(from, count) }
                }
            )?
        }
    };
}

element!(f32: load, store, load_partial);
element!(f16: load_f16, store_f16);
element!(bf16: load_bf16, store_bf16);
