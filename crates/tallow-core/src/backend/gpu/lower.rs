//! Each primitive as steps of `tallow_gpu`.

use tallow_gpu::{self as gpu, Formula, Gpu, Rowwise, Rule};

use super::checks::Verdict;
use super::context::Context;
use super::{Stop, names};
use crate::array::{Array, Layout};
use crate::backend::{Kernel, Outputs, Stage};
use crate::primitive::spatial::Spatial;
use crate::primitive::{Attention, Backward, Fused, Gather, Identity, Primitive, Quantized};
use crate::scalar::Scalar;
use crate::{DType, Result};

/// Up to this many indices on the host are checked there, so that their error shows at evaluation as the CPU's does.
const CHECKED_ON_HOST: usize = 64 << 10;

/// One step on its way to the device.
pub(super) struct Lowering<'a> {
    context: &'a Context,
    pub gpu: &'static Gpu,
    inputs: &'a [Array],
    /// The inputs, as launches take them.
    pub operands: Vec<gpu::Array>,
    /// Whether the first input is row-major in device memory that nothing else can see.
    may_overwrite: bool,
    verdicts: Vec<Verdict>,
}

impl<'a> Lowering<'a> {
    pub fn new(context: &'a Context, inputs: &'a [Array]) -> Result<Self, Stop> {
        let may_overwrite = inputs.first().is_some_and(|x| {
            x.buffer.is_unique()
                && x.buffer.resident().is_some_and(|x| x.is_unique())
                && x.layout.dense_range().is_some()
        });
        let verdicts = inputs.iter().filter_map(|x| Some(x.buffer.resident()?.verdict.clone())).collect();
        let operands = inputs.iter().map(|x| context.operand(x)).collect::<Result<_, _>>()?;
        Ok(Lowering { context, gpu: context.gpu, inputs, operands, may_overwrite, verdicts })
    }

    /// The results as arrays of ours, which depend on every check that the inputs do.
    pub fn keep(self, results: impl IntoIterator<Item = (gpu::Array, DType)>) -> Result<Outputs, Stop> {
        let verdict = self.context.ledger.all_of(self.verdicts)?;
        Ok(results
            .into_iter()
            .map(|(result, dtype)| self.context.keep(result, dtype, verdict.clone()))
            .collect())
    }

    pub fn primitive(mut self, kernel: &Kernel) -> Result<Array, Stop> {
        match kernel.primitive {
            Primitive::Gather(gather) => self.check_indices(*gather, kernel)?,
            Primitive::Scatter(scatter) => self.check_indices(scatter.gather(), kernel)?,
            Primitive::Fused(Fused::Attention(attention)) => self.check_segments(attention, kernel)?,
            _ => {}
        }
        let result = self.launch(kernel)?;
        Ok(self.keep([(result, kernel.dtype)])?.remove(0))
    }

    fn launch(&self, kernel: &Kernel) -> Result<gpu::Array, Stop> {
        let (Kernel { primitive, shape, .. }, dtype, gpu) = (*kernel, names::dtype(kernel.dtype), self.gpu);
        let (x, addends) = self.operands.split_at(kernel.own_inputs(self.operands.len()));
        let mut addends = addends.iter().cloned();
        let stage = |stage: &Stage| match *stage {
            Stage::Add => addends.next().map(gpu::Stage::Add),
            Stage::Apply(function) => Some(gpu::Stage::Apply(names::unary(function))),
        };
        let mut stages: Vec<_> = kernel.epilogue.iter().filter_map(stage).collect();
        Ok(match primitive {
            Primitive::Source(_) => gpu.iota(shape[0])?,
            Primitive::Identity(Identity::Barrier) if matches!(x[0].source, gpu::Source::Memory(_)) => {
                x[0].clone()
            }
            Primitive::Identity(_) | Primitive::View(_) | Primitive::Bitcast(_) => {
                gpu.reinterpret(&x[0], dtype, shape)?
            }
            Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Select(_) | Primitive::Cast(_) => {
                let operations = vec![(names::operation(primitive, &[0, 1, 2]), dtype)];
                gpu.map(&Formula { operations, results: vec![x.len()] }, x)?.remove(0)
            }
            Primitive::Reduce(reduce) => {
                gpu.reduce(names::reduction(reduce.reduction), &reduce.axes, &Formula::identity(), x)?
            }
            Primitive::Scan(scan) => {
                gpu.scan(scan.operator().map_or(gpu::Binary::LogAddExp, names::binary), &x[0])?
            }
            Primitive::ArgSort(sort) => gpu.argsort(&x[0], sort.descending, shape[shape.len() - 1])?,
            Primitive::Search(search) => gpu.search(&x[0], &x[1], search.after_equals)?,
            Primitive::RandomBits(_) => gpu.random_bits(&x[0], &x[1], shape[shape.len() - 1], dtype)?,
            Primitive::Concat(concat) => gpu.concat(x, concat.axis, shape)?,
            Primitive::SliceUpdate(update) => self.updated(|target| {
                let (axis, start) = (update.axis, update.start.get()?.max(0) as usize);
                Ok(gpu.copy_into(&x[1], &target.slice(axis, start, x[1].shape[axis], update.step))?)
            })?,
            Primitive::Gather(gather) => gpu.gather(&x[0], &x[1], gather.axis)?,
            Primitive::Scatter(scatter) => self.updated(|target| {
                Ok(gpu.scatter([target, &x[1], &x[2]], scatter.axis, scatter.combine.map(names::binary))?)
            })?,
            Primitive::Collective(_) => unreachable!("collectives go through the host"),
            Primitive::Matmul(_) => gpu.matmul(&x[0], &x[1], dtype, &stages)?,
            Primitive::Quantized(quantized) => match *quantized {
                Quantized::Encode(_) => Err(gpu::Error::Unsupported("quantizing".into()))?,
                Quantized::Decode(kind) => gpu.dequantize(kind, &x[0])?,
                Quantized::Project(kind) => gpu.project(kind, [&x[0], &x[1]], false, &stages)?,
                Quantized::BackProject(kind) => gpu.project(kind, [&x[0], &x[1]], true, &stages)?,
            },
            Primitive::Spatial(Spatial::Conv(conv)) => {
                if let Some(bias) = x.get(2) {
                    let strides =
                        (0..shape.len()).map(|axis| if axis == 1 { bias.strides[0] } else { 0 }).collect();
                    stages.insert(
                        0,
                        gpu::Stage::Add(gpu::Array { shape: shape.to_vec(), strides, ..bias.clone() }),
                    );
                }
                let (role, slides) = (names::role(conv.gives), names::slides(&conv.slides)?);
                gpu.conv((role, &slides, conv.groups.size()?), [&x[0], &x[1]], shape, &stages)?
            }
            Primitive::Spatial(Spatial::Pool(pool)) => {
                gpu.pool(names::pooling(pool.pooling), &names::slides(&pool.slides)?, pool.is_adaptive, x)?
            }
            Primitive::Spatial(Spatial::Trellis(trellis)) => gpu.trellis(&x[0], &x[1], trellis.in_logs)?,
            Primitive::Fused(Fused::Rotate { interleaved }) => {
                gpu.rotate([&x[0], &x[1], &x[2]], *interleaved)?
            }
            Primitive::Fused(Fused::Attention(attention)) => {
                let (scale, bias, segments) =
                    (attention.scale as f32, attention.bias(x), attention.segments(x));
                gpu.attention(
                    [&x[0], &x[1], &x[2]],
                    gpu::Attention { scale, is_causal: attention.causal, bias, segments },
                )?
            }
            Primitive::Fused(fused) => {
                let (function, eps) = names::rowwise(*fused).expect("the others were matched above");
                gpu.rowwise(function, eps, x)?
            }
        })
    }

    /// The first input after `update`, which is done in place where that is allowed.
    fn updated(&self, update: impl FnOnce(&gpu::Array) -> Result<(), Stop>) -> Result<gpu::Array, Stop> {
        let target =
            if self.may_overwrite { self.operands[0].clone() } else { self.gpu.copy(&self.operands[0])? };
        update(&target).map(|()| target)
    }

    pub fn rowwise_backward(self, backward: &Backward, function: Rowwise, eps: f32) -> Result<Outputs, Stop> {
        let (inputs, [primals @ .., output, cotangent]) = (self.inputs, &self.operands[..]) else {
            unreachable!("a backward pass takes an output and its cotangent")
        };
        let all =
            self.gpu.rowwise_backward(function, eps, primals, [output, cotangent])?.into_iter().enumerate();
        self.keep(
            all.filter(|&(input, _)| backward.wants(input))
                .map(|(input, result)| (result, inputs[input].dtype)),
        )
    }

    fn check_indices(&mut self, gather: Gather, &Kernel { call, .. }: &Kernel) -> Result<(), Stop> {
        let (size, indices) =
            (self.inputs[0].shape()[gather.axis], self.inputs[1].clone().viewed(Layout::unbroadcast));
        let dtype = indices.dtype;
        if indices.count() == 0 || (indices.buffer.resident().is_none() && indices.count() <= CHECKED_ON_HOST)
        {
            let at = |position| &indices.buffer.bytes()[indices.layout.offset_at(position) * dtype.size()..];
            let check =
                |position| gather.position(Scalar::from_bytes(at(position), dtype).int(), size).map(drop);
            return Ok((0..indices.count()).try_for_each(check)?);
        }
        let error = move |index: i64| {
            let index = if dtype == DType::U64 { index.cast_unsigned().into() } else { index.into() };
            call.blame(gather.out_of_range(index, size))
        };
        self.verdicts.push(self.context.ledger.check(&self.operands[1], (Rule::Index, size), error)?);
        Ok(())
    }

    fn check_segments(
        &mut self,
        attention: &Attention,
        &Kernel { call, shape, .. }: &Kernel,
    ) -> Result<(), Stop> {
        let is_on_device = |segments: &Array| segments.buffer.resident().is_some() && segments.count() > 0;
        if !attention.segments(self.inputs).is_some_and(is_on_device) {
            return Ok(attention.boundaries(self.inputs).map(drop)?);
        }
        let (segments, length) = (&self.operands[self.operands.len() - 1], shape[shape.len() - 2]);
        let error = move |_| call.blame(Attention::unsound_boundaries(length));
        self.verdicts.push(self.context.ledger.check(segments, (Rule::Boundary, length), error)?);
        Ok(())
    }
}
