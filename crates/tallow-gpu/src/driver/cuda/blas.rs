//! Float products by cuBLASLt, in full precision: `f32` is never rounded to TF32, and half types sum in `f32`.
//!
//! Its matrices are column-major, so it is asked for the transposed product, with the operands swapped.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::result::{self as api, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtMatmulDescAttributes_t as Operation,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayoutAttribute_t as Layout,
    cudaDataType as Data,
};
use rustc_hash::FxHashMap;

use crate::driver::{Address, Gemm, GemmOperand};
use crate::{DType, Error, Result};

/// What NVIDIA recommends from Hopper on.
const WORKSPACE_BYTES: usize = 32 << 20;
const MAX_PLANS: usize = 4096;
/// `CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE`: partial sums are kept wide, and added in a fixed order.
const WIDE_REDUCTIONS: u32 = 2;

pub(super) struct Blas {
    handle: sys::cublasLtHandle_t,
    workspace: Address,
    /// `None` where the library has no algorithm.
    plans: FxHashMap<Gemm, Option<Plan>>,
}

/// One of the library's descriptors, with the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the descriptor's only owner, and calls that were given it have finished reading it.
        let _ = unsafe { self.1(self.0) };
    }
}

impl<T: Copy> Owned<T> {
    /// `value` must have the type that the library documents for `attribute`, whose size it checks.
    fn set<A, V>(
        &self,
        set: unsafe fn(T, A, *const c_void, usize) -> Result<(), CublasError>,
        attribute: A,
        value: V,
    ) -> Option<()> {
        // SAFETY: the descriptor is alive, and the call copies as many bytes as the value has.
        unsafe { set(self.0, attribute, ptr::from_ref(&value).cast(), size_of::<V>()) }.ok()
    }
}

struct Plan {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of the right operand, the left one and the result.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

/// A column-major matrix as it is stored.
#[derive(Debug, PartialEq)]
struct Matrix {
    rows: usize,
    columns: usize,
    pitch: usize,
    batch_stride: usize,
    is_transposed: bool,
}

/// The library's A, B and C, where `op(A)` is `[columns, terms]` and `op(B)` is `[terms, rows]`.
fn matrices(&Gemm { rows, columns, terms, operands: [left, right], .. }: &Gemm) -> [Matrix; 3] {
    let stored = |GemmOperand { is_along_terms, pitch, batch_stride, .. }, lines, wants_terms_first: bool| {
        let (rows, columns) = if is_along_terms { (terms, lines) } else { (lines, terms) };
        Matrix { rows, columns, pitch, batch_stride, is_transposed: is_along_terms != wants_terms_first }
    };
    let result = Matrix {
        rows: columns,
        columns: rows,
        pitch: columns,
        batch_stride: rows * columns,
        is_transposed: false,
    };
    [stored(right, columns, false), stored(left, rows, true), result]
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, gemm: &Gemm) -> Option<Plan> {
        let (data, compute, scale) = match gemm.dtype {
            DType::F16 => (Data::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F, Data::CUDA_R_32F),
            DType::BF16 => (Data::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F, Data::CUDA_R_32F),
            DType::F32 => (Data::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F, Data::CUDA_R_32F),
            DType::F64 => (Data::CUDA_R_64F, Compute::CUBLAS_COMPUTE_64F, Data::CUDA_R_64F),
            _ => return None,
        };
        let (matrices, operation) =
            (matrices(gemm), Owned(api::create_matmul_desc(compute, scale).ok()?, api::destroy_matmul_desc));
        for (attribute, matrix) in
            [Operation::CUBLASLT_MATMUL_DESC_TRANSA, Operation::CUBLASLT_MATMUL_DESC_TRANSB]
                .into_iter()
                .zip(&matrices)
        {
            // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
            operation.set(api::set_matmul_desc_attribute, attribute, i32::from(matrix.is_transposed))?;
        }
        let layout = |&Matrix { rows, columns, pitch, batch_stride, .. }| {
            let layout = api::create_matrix_layout(data, rows as u64, columns as u64, pitch as i64).ok()?;
            let (layout, set) = (Owned(layout, api::destroy_matrix_layout), api::set_matrix_layout_attribute);
            if gemm.batch > 1 {
                layout.set(
                    set,
                    Layout::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    i32::try_from(gemm.batch).ok()?,
                )?;
                layout.set(set, Layout::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride as i64)?;
            }
            Some(layout)
        };
        let layouts = [layout(&matrices[0])?, layout(&matrices[1])?, layout(&matrices[2])?];

        let (wishes, set) = (
            Owned(api::create_matmul_pref().ok()?, api::destroy_matmul_pref),
            api::set_matmul_pref_attribute,
        );
        wishes.set(set, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        let of_result =
            Gemm::alignment(if gemm.batch > 1 { matrices[2].batch_stride * gemm.dtype.size() } else { 0 });
        for (attribute, value) in [
            (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, WIDE_REDUCTIONS),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.operands[1].alignment),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.operands[0].alignment),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_result),
            (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_result),
        ] {
            wishes.set(set, attribute, value)?;
        }
        let [a, b, c] = layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the handle and all the descriptors are alive.
        let found = unsafe { api::get_matmul_algo_heuristic(handle, operation.0, a, b, c, c, wishes.0) };
        Some(Plan { operation, layouts, algorithm: found.ok()?.algo })
    }
}

impl Blas {
    /// `None` if the library isn't there, or is of a later major version than the driver. The device's context must
    /// be current, here and for every later call.
    pub fn new(driver: i32, allocate: impl FnOnce(usize) -> Option<Address>) -> Option<Blas> {
        // SAFETY: loading NVIDIA's library runs only its own initialisers, and every version has the second call.
        if !unsafe {
            sys::is_culib_present() && (12..=driver as usize).contains(&(sys::cublasLtGetVersion() / 10_000))
        } {
            return None;
        }
        Some(Blas {
            handle: api::create_handle().ok()?,
            workspace: allocate(WORKSPACE_BYTES)?,
            plans: FxHashMap::default(),
        })
    }

    fn plan(&mut self, gemm: &Gemm) -> Option<&Plan> {
        if self.plans.len() > MAX_PLANS {
            self.plans.clear();
        }
        self.plans.entry(*gemm).or_insert_with(|| Plan::new(self.handle, gemm)).as_ref()
    }

    pub fn has(&mut self, gemm: &Gemm) -> bool {
        self.plan(gemm).is_some()
    }

    /// `addresses` are those of the left operand, the right one and the result.
    pub fn multiply(
        &mut self,
        gemm: &Gemm,
        addresses: &[Address],
        stream: cudarc::driver::sys::CUstream,
    ) -> Result<()> {
        let (handle, pointer) =
            (self.handle, |address: Address| ptr::without_provenance_mut::<c_void>(address as usize));
        let ([left, right, out], workspace) =
            ([0, 1, 2].map(|index| pointer(addresses[index])), pointer(self.workspace));
        let plan = self
            .plan(gemm)
            .ok_or_else(|| Error::Driver("cuBLASLt no longer has a product that it had".into()))?;
        let (singles, doubles) = ([1f32, 0.0], [1f64, 0.0]);
        let [one, zero] = [0, 1].map(|index| match gemm.dtype {
            DType::F64 => ptr::from_ref(&doubles[index]).cast(),
            _ => ptr::from_ref(&singles[index]).cast(),
        });
        let ([a, b, c], operation) = (plan.layouts.each_ref().map(|layout| layout.0), plan.operation.0);
        // SAFETY: the layouts describe the arrays at these addresses, the two factors have the scale type and are
        // read during the call, and products follow each other on one stream, so they can share the workspace.
        unsafe {
            let algorithm = &plan.algorithm;
            api::matmul(
                handle,
                operation,
                one,
                zero,
                right,
                a,
                left,
                b,
                out,
                c,
                out,
                c,
                algorithm,
                workspace,
                WORKSPACE_BYTES,
                stream.cast(),
            )
        }
        .map_err(|error| Error::Driver(format!("cuBLASLt failed: {:?}", error.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_pointed_at_the_elements_of_the_product() {
        // Where cuBLAS documents that element `(row, column)` of `op(matrix)` lies.
        let element = |matrix: &Matrix, row: usize, column: usize| {
            let (row, column) = if matrix.is_transposed { (column, row) } else { (row, column) };
            assert!(row < matrix.rows && column < matrix.columns && matrix.rows <= matrix.pitch);
            row + column * matrix.pitch
        };
        for along in [[true, true], [true, false], [false, true], [false, false]] {
            let operands = along.map(|is_along_terms| GemmOperand {
                is_along_terms,
                pitch: 10,
                batch_stride: 0,
                alignment: 4,
            });
            let [a, b, c] =
                matrices(&Gemm { dtype: DType::F32, batch: 1, rows: 3, columns: 5, terms: 7, operands });
            let ours = |side: usize, line: usize, term: usize| {
                if along[side] { line * 10 + term } else { line + term * 10 }
            };
            let (row, column, term) = (2, 4, 6);
            assert_eq!(element(&a, column, term), ours(1, column, term));
            assert_eq!(element(&b, term, row), ours(0, row, term));
            assert_eq!(element(&c, column, row), row * 5 + column);
        }
    }
}
