//! The memory behind arrays.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tallow_kernels::gemm::Packed;
use tallow_kernels::qgemm::{Blocks, PackedBlocks};

use super::Layout;
use super::arena::{self, Region};
use super::recycling::Pages;
use crate::Result;
use crate::backend::gpu::Resident;

/// Read-only memory that someone else owns, such as a mapped file.
pub trait SharedBytes: Send + Sync + 'static {
    /// The memory. It must not change.
    fn bytes(&self) -> &[u8];

    /// Hints that `range` won't be read again soon. It must stay readable.
    fn release(&self, _range: Range<usize>) {}
}

const CACHE_LINE: usize = 64;

/// From this size on, memory comes straight from the system and is recycled. Below it, `malloc` does both.
pub(super) const PAGES_FROM: usize = 32 << 10;

/// The most packed forms that one buffer keeps: enough for the slices of a merged projection.
const MAX_PACKED_FORMS: usize = 4;

enum Storage {
    Inline([u64; CACHE_LINE / 8]),
    /// The data starts at the first cache line within the allocation.
    Heap(Box<[u8]>),
    Pages(Pages),
    Arena(Region),
    Shared(Arc<dyn SharedBytes>, usize),
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    Gpu(Resident),
}

impl Storage {
    #[inline]
    fn allocate(length: usize) -> Result<Storage> {
        Ok(match length {
            _ if let Some(region) = Region::take(length) => Storage::Arena(region),
            PAGES_FROM.. => Storage::Pages(Pages::take(length)?),
            _ => Storage::Heap(vec![0; length + CACHE_LINE].into()),
        })
    }
}

/// Bytes aligned for any dtype.
pub(crate) struct Buffer {
    storage: Storage,
    length: usize,
    /// Set for a model's weights, which are multiplied by often enough to repay packing.
    packed_forms: OnceLock<Box<Mutex<PackedForms>>>,
}

#[derive(Default)]
struct PackedForms {
    floats: Vec<PackedForm>,
    /// Each with the offset and the shape of its matrix.
    blocks: Vec<([usize; 3], Arc<PackedBlocks>)>,
    #[cfg(feature = "gpu")]
    twins: Vec<(crate::Device, super::Handle)>,
}

struct PackedForm {
    layout: Layout,
    /// `None` until this view has been used twice, or for a product large enough to pack it anyway.
    packed: Option<Arc<Packed>>,
}

impl Buffer {
    pub const fn empty() -> Buffer {
        Buffer { storage: Storage::Inline([0; CACHE_LINE / 8]), length: 0, packed_forms: OnceLock::new() }
    }

    /// A new buffer, with stale contents.
    #[inline(always)]
    pub fn stale(length: usize) -> Result<Buffer> {
        let storage = match length {
            0..=CACHE_LINE => Storage::Inline([0; CACHE_LINE / 8]),
            _ => Storage::allocate(length)?,
        };
        Ok(Buffer { storage, length, packed_forms: OnceLock::new() })
    }

    /// A new buffer. `fill` gets memory with stale contents.
    pub fn build(length: usize, fill: impl FnOnce(&mut [u8])) -> Result<Buffer> {
        let mut buffer = Buffer::stale(length)?;
        fill(buffer.bytes_mut().expect("a new buffer is writable"));
        Ok(buffer)
    }

    /// A view of someone else's memory, or a copy if that memory isn't aligned to `alignment`.
    pub fn shared(owner: Arc<dyn SharedBytes>, range: Range<usize>, alignment: usize) -> Result<Buffer> {
        let bytes = &owner.bytes()[range.clone()];
        if bytes.is_empty() || !bytes.as_ptr().addr().is_multiple_of(alignment) {
            let copy = Buffer::build(bytes.len(), |copy| copy.copy_from_slice(bytes));
            owner.release(range);
            return copy;
        }
        let storage = Storage::Shared(owner, range.start);
        Ok(Buffer { storage, length: range.len(), packed_forms: OnceLock::new() })
    }

    /// Where the bytes are, if that is on a GPU.
    #[inline]
    pub fn resident(&self) -> Option<&Resident> {
        if let Storage::Gpu(resident) = &self.storage { Some(resident) } else { None }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let bytes = match &self.storage {
            Storage::Inline(words) => bytemuck::cast_slice(words),
            Storage::Heap(bytes) => &bytes[padding_before(bytes)..],
            Storage::Pages(pages) => pages.bytes(),
            Storage::Arena(region) => region.bytes(),
            Storage::Shared(owner, start) => &owner.bytes()[*start..],
            Storage::Gpu(_) => unreachable!("an array is brought to the host before it is read"),
        };
        &bytes[..self.length]
    }

    #[inline]
    pub fn is_in_arena(&self) -> bool {
        matches!(self.storage, Storage::Arena(_))
    }

    /// Whether the bytes belong to someone else, as those of a mapped file do.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.storage, Storage::Shared(..))
    }

    /// Whether the current step's result may live here. A plan's output would have to be copied out of the arena.
    #[inline]
    pub fn may_be_reused(&self) -> bool {
        !self.is_shared() && (!self.is_in_arena() || arena::admits_all())
    }

    /// The bytes, unless they belong to someone else.
    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let bytes = match &mut self.storage {
            Storage::Inline(words) => bytemuck::cast_slice_mut(words),
            Storage::Heap(bytes) => {
                let padding = padding_before(bytes);
                &mut bytes[padding..]
            }
            Storage::Pages(pages) => pages.bytes_mut(),
            Storage::Arena(region) => region.bytes_mut(),
            Storage::Shared(..) | Storage::Gpu(_) => return None,
        };
        self.packed_forms.take();
        Some(&mut bytes[..self.length])
    }

    pub fn mark_as_weight(&self) {
        self.packed_forms.get_or_init(Box::default);
    }

    /// The packed form of the weight matrix that `layout` views, made by `pack` and kept with the buffer.
    ///
    /// Packing costs more than one small product, so a first use that isn't `at_once` goes without: a
    /// program that runs a model once starts sooner.
    pub fn packed(
        &self,
        layout: &Layout,
        at_once: bool,
        pack: impl FnOnce() -> Packed,
    ) -> Option<Arc<Packed>> {
        let forms = &mut self.packed_forms.get()?.lock().unwrap_or_else(PoisonError::into_inner).floats;
        let index = forms.iter().position(|form| form.layout == *layout).unwrap_or(forms.len());
        if index == MAX_PACKED_FORMS {
            return None;
        }
        if index == forms.len() {
            forms.push(PackedForm { layout: layout.clone(), packed: None });
            if !at_once {
                return None;
            }
        }
        let packed = forms[index].packed.get_or_insert_with(|| {
            let packed = Arc::new(pack());
            self.release(0..self.length);
            packed
        });
        Some(packed.clone())
    }

    /// The packed form of the quantized matrix at `offset`, which is kept with the buffer.
    pub fn packed_blocks(&self, offset: usize, blocks: Blocks) -> Arc<PackedBlocks> {
        let forms = self.packed_forms.get_or_init(Box::default);
        let forms = &mut forms.lock().unwrap_or_else(PoisonError::into_inner).blocks;
        let place = [offset, blocks.rows, blocks.cols];
        if let Some((_, packed)) = forms.iter().find(|form| form.0 == place && form.1.kind() == blocks.kind) {
            return packed.clone();
        }
        let release = |bytes: Range<usize>| self.release(offset + bytes.start..offset + bytes.end);
        let packed = Arc::new(PackedBlocks::new(blocks, &release));
        // Reading one piece maps its neighbours' pages again.
        release(0..blocks.bytes.len());
        if forms.len() < MAX_PACKED_FORMS {
            forms.push((place, packed.clone()));
        }
        packed
    }

    /// Gives back the pages of these bytes if they are mapped, since a copy will be read from now on.
    pub fn release(&self, bytes: Range<usize>) {
        if let Storage::Shared(owner, start) = &self.storage {
            owner.release(start + bytes.start..start + bytes.end);
        }
    }
}

#[cfg(feature = "gpu")]
impl Buffer {
    pub fn on_gpu(resident: Resident) -> Buffer {
        Buffer { storage: Storage::Gpu(resident), length: 0, packed_forms: OnceLock::new() }
    }

    pub fn is_weight(&self) -> bool {
        self.packed_forms.get().is_some()
    }

    /// A copy on another device, made by `copy` and kept with the buffer.
    pub fn twin<E>(
        &self,
        device: crate::Device,
        copy: impl FnOnce() -> Result<super::Handle, E>,
    ) -> Result<super::Handle, E> {
        let forms = self.packed_forms.get_or_init(Box::default);
        let twins = &mut forms.lock().unwrap_or_else(PoisonError::into_inner).twins;
        match twins.iter().find(|twin| twin.0 == device) {
            Some((_, twin)) => Ok(twin.clone()),
            None => copy().inspect(|twin| twins.push((device, twin.clone()))),
        }
    }
}

#[inline]
fn padding_before(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE
}

#[cfg(test)]
mod tests {
    use tallow_kernels::gemm::{Elements, Matrix};

    use super::*;

    struct Mapped(Vec<f32>, Mutex<Vec<Range<usize>>>);

    impl SharedBytes for Mapped {
        fn bytes(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }

        fn release(&self, range: Range<usize>) {
            self.1.lock().unwrap().push(range);
        }
    }

    fn pack() -> Packed {
        let data = Elements::F32(&[1.0; 4]);
        Packed::new(Matrix { data, offset: 0, rows: 2, cols: 2, row_stride: 2, col_stride: 1 })
    }

    #[test]
    fn a_weight_is_packed_once_on_its_second_use_and_releases_its_pages() {
        let file = Arc::new(Mapped(vec![1.0; 8], Mutex::default()));
        let (buffer, layout) = (Buffer::shared(file.clone(), 16..32, 4).unwrap(), Layout::row_major(&[2, 2]));
        assert!(buffer.packed(&layout, true, pack).is_none(), "only weights are packed");
        buffer.mark_as_weight();
        assert!(buffer.packed(&layout, false, pack).is_none());
        let packed = buffer.packed(&layout, false, pack).unwrap();
        assert!(Arc::ptr_eq(&packed, &buffer.packed(&layout, false, || unreachable!()).unwrap()));
        assert_eq!(file.1.lock().unwrap().drain(..).map(|range| range.start).collect::<Vec<_>>(), [16]);
    }

    #[test]
    fn writing_to_a_weight_forgets_its_packed_form() {
        let (mut buffer, layout) = (Buffer::build(16, |_| ()).unwrap(), Layout::row_major(&[2, 2]));
        buffer.mark_as_weight();
        assert!(buffer.packed(&layout, true, pack).is_some());
        buffer.bytes_mut().unwrap();
        assert!(buffer.packed(&layout, true, pack).is_none());
    }

    #[test]
    fn shared_memory_is_never_writable_and_is_copied_when_misaligned() {
        let file = Arc::new(Mapped(vec![1.0; 8], Mutex::default()));
        assert!(Buffer::shared(file.clone(), 4..12, 4).unwrap().bytes_mut().is_none());
        let copy = Buffer::shared(file.clone(), 2..10, 4).unwrap();
        assert_eq!((copy.bytes(), copy.bytes().as_ptr().addr() % 4), (&file.bytes()[2..10], 0));
    }
}
