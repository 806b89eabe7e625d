//! Vulkan, Metal and Direct3D 12, through wgpu.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, Waker};

use rustc_hash::{FxHashMap, FxHashSet};
use wgpu::{BufferUsages, DeviceType};

use super::{Address, Command, Driver, Work};
use crate::language::{Kernel, LANES, wgsl};
use crate::{Error, Info, Limits, Result};

/// Room for the parameters of a full batch of the largest kernels.
const PARAMETER_BYTES: u64 = 1 << 20;
/// Reads and writes go through the host's memory in pieces of this size.
const STAGING_BYTES: usize = 32 << 20;
/// How far the host may run ahead, which bounds the memory that waiting work holds.
const SUBMISSIONS_IN_FLIGHT: usize = 32;
const MAX_BIND_GROUPS: usize = 16 << 10;

/// Outside a browser, wgpu's futures are ready at once.
fn now<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return value;
        }
        std::thread::yield_now();
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Driver(cause.to_string())
}

/// The best first, and all under one API, since a card is listed once for each that it has.
fn adapters() -> Vec<wgpu::Adapter> {
    static INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let instance = INSTANCE.get_or_init(|| {
        let plain = wgpu::InstanceDescriptor::new_without_display_handle();
        wgpu::Instance::new(
            wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..plain }.with_env(),
        )
    });
    let mut adapters = now(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        limits.max_compute_workgroup_size_x.min(limits.max_compute_invocations_per_workgroup) >= LANES
    });
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let api = adapters.first().map(|best| best.get_info().backend);
    adapters.retain(|adapter| Some(adapter.get_info().backend) == api);
    adapters
}

pub(crate) fn list() -> Result<Vec<Info>> {
    let info = |adapter: &wgpu::Adapter| {
        let wgpu::AdapterInfo { name, backend, device_type, .. } = adapter.get_info();
        Info {
            name,
            driver: format!("{backend:?}"),
            memory: None,
            is_software: device_type == DeviceType::Cpu,
            is_usable: true,
        }
    };
    match &adapters()[..] {
        [] => Err(Error::Missing("no GPU with a driver for Vulkan, Metal or Direct3D 12 was found".into())),
        adapters => Ok(adapters.iter().map(info).collect()),
    }
}

pub(crate) fn open(index: usize, restrict: fn(&mut Limits)) -> Result<(Box<dyn Driver>, Limits)> {
    let adapter =
        adapters().into_iter().nth(index).ok_or_else(|| Error::Missing("the device has gone".into()))?;
    let offered = adapter.limits();
    let mut limits = Limits {
        has_f64: adapter.features().contains(wgpu::Features::SHADER_F64),
        has_f64_math: false,
        // Metal has one table for these, the parameters and the buffers' sizes.
        bindings: offered.max_storage_buffers_per_shader_stage.min(28) as usize,
        shared_bytes: offered.max_compute_workgroup_storage_size as usize,
        groups_per_axis: offered.max_compute_workgroups_per_dimension as usize,
        array_bytes: offered.max_storage_buffer_binding_size.min(offered.max_buffer_size).min(u32::MAX.into())
            as usize
            & !255,
        memory_bytes: usize::MAX,
    };
    restrict(&mut limits);
    let (device, queue) = now(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: if limits.has_f64 { wgpu::Features::SHADER_F64 } else { wgpu::Features::empty() },
        required_limits: offered,
        ..Default::default()
    }))
    .map_err(failed)?;

    // Without a handler, wgpu panics.
    let failure = Arc::new(OnceLock::new());
    let [on_error, on_loss] = [failure.clone(), failure.clone()];
    device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(described(error)))));
    device.set_device_lost_callback(move |_, cause| {
        drop(on_loss.set(failed(format_args!("the device was lost: {cause}"))))
    });
    let driver = Wgpu {
        parameters: new_buffer(&device, PARAMETER_BYTES, BufferUsages::UNIFORM)?,
        parameter_alignment: device.limits().min_uniform_buffer_offset_alignment as usize,
        groups_per_axis: limits.groups_per_axis as u32,
        device,
        queue,
        failure,
        buffers: FxHashMap::default(),
        last_address: 0,
        programs: Vec::new(),
        is_software: adapter.get_info().device_type == DeviceType::Cpu,
        uncompiled: FxHashSet::default(),
        bind_groups: FxHashMap::default(),
        staging: None,
        staged_bytes: 0,
        in_flight: VecDeque::new(),
    };
    Ok((Box::new(driver), limits))
}

fn described(error: wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory("out of memory".into()),
        error => failed(error),
    }
}

/// Runs `work`, and gives its errors here instead of failing the whole device.
fn scoped<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};

    let scopes = [Internal, Validation, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = work();
    let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| now(scope.pop())).collect();
    errors.into_iter().next().map_or(Ok(result), |error| Err(described(error)))
}

fn new_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
    let usage = usage | BufferUsages::COPY_DST;
    scoped(device, || {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    })
}

struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    failure: Arc<OnceLock<Error>>,
    buffers: FxHashMap<Address, wgpu::Buffer>,
    last_address: Address,
    programs: Vec<(wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    is_software: bool,
    /// The programs that a software device hasn't run yet. Mesa's compiles each at its first run, on a thread of
    /// its own, which crashes if the process ends meanwhile. So a first run is waited for.
    uncompiled: FxHashSet<usize>,
    /// A steady loop gets the same blocks from the pool, and so binds the same buffers.
    bind_groups: FxHashMap<(usize, Vec<Address>), wgpu::BindGroup>,
    parameters: wgpu::Buffer,
    parameter_alignment: usize,
    groups_per_axis: u32,
    staging: Option<wgpu::Buffer>,
    /// Written since the last submission, and until then held on the host.
    staged_bytes: usize,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
}

impl Wgpu {
    fn status(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.status()?;
        // Polling a device that has just been lost panics.
        let polled = catch_unwind(AssertUnwindSafe(|| {
            self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        }));
        self.status().and(polled.map_err(|_| failed("the device was lost")))?.map(drop).map_err(failed)
    }

    fn send(&mut self, encoder: Option<wgpu::CommandEncoder>) -> Result<()> {
        self.in_flight.extend(self.queue.submit(encoder.map(wgpu::CommandEncoder::finish)));
        self.staged_bytes = 0;
        if self.in_flight.len() <= SUBMISSIONS_IN_FLIGHT {
            return self.status();
        }
        let oldest = self.in_flight.pop_front();
        self.wait_for(oldest)
    }

    fn bind_group(&mut self, program: usize, addresses: Vec<Address>, words: usize) -> &wgpu::BindGroup {
        self.bind_groups.entry((program, addresses)).or_insert_with_key(|(_, addresses)| {
            let size = NonZeroU64::new(4 * words.next_multiple_of(4) as u64);
            let parameters = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: &self.parameters,
                offset: 0,
                size,
            });
            let resources = [parameters]
                .into_iter()
                .chain(addresses.iter().map(|at| self.buffers[at].as_entire_binding()));
            let entries: Vec<_> = resources
                .zip(0..)
                .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let layout = &self.programs[program].1;
            self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            })
        })
    }

    fn compile(&self, kernel: &Kernel) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
        let (device, label) = (&self.device, Some(kernel.name));
        let buffers = kernel
            .bindings
            .iter()
            .map(|binding| wgpu::BufferBindingType::Storage { read_only: !binding.is_written });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            [wgpu::BufferBindingType::Uniform].into_iter().chain(buffers).zip(0..).map(entry).collect();
        let bindings =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layout = wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&bindings)],
            immediate_size: 0,
        };

        let source = wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(wgsl::print(kernel).into()),
        };
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: the one check that is off guards against endless loops, and each of a kernel's loops counts to a
        // bound. With it on, no loop is unrolled.
        #[allow(unsafe_code)]
        let module = unsafe { device.create_shader_module_trusted(source, checks) };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        (pipeline, bindings)
    }
}

impl Driver for Wgpu {
    fn allocate(&mut self, size: usize) -> Result<Address> {
        let buffer = new_buffer(&self.device, size as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        self.last_address += 1;
        self.buffers.insert(self.last_address, buffer);
        Ok(self.last_address)
    }

    fn free(&mut self, address: Address) -> Result<()> {
        self.bind_groups.clear();
        self.buffers.remove(&address);
        Ok(())
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        let last_word: [u8; 4] = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        let mut offset = 0;
        for piece in words.chunks(STAGING_BYTES).chain((!rest.is_empty()).then_some(&last_word[..])) {
            scoped(&self.device, || self.queue.write_buffer(&self.buffers[&address], offset, piece))?;
            (offset, self.staged_bytes) = (offset + piece.len() as u64, self.staged_bytes + piece.len());
            // Loading a model would otherwise hold a second copy of all of it.
            if self.staged_bytes >= 4 * STAGING_BYTES {
                self.wait()?;
            }
        }
        Ok(())
    }

    fn read(&mut self, address: Address, offset: usize, out: &mut [u8]) -> Result<()> {
        for (out, offset) in out.chunks_mut(STAGING_BYTES).zip((offset..).step_by(STAGING_BYTES)) {
            let (skipped, size) = (offset % 4, (offset % 4 + out.len()).next_multiple_of(4) as u64);
            let kept = self.staging.take().filter(|staging| staging.size() >= size);
            let staging = kept.map_or_else(
                || new_buffer(&self.device, size.next_power_of_two(), BufferUsages::MAP_READ),
                Ok,
            )?;
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(
                &self.buffers[&address],
                (offset - skipped) as u64,
                &staging,
                0,
                size,
            );
            self.send(Some(encoder))?;

            let (sender, mapped) = mpsc::channel();
            staging.map_async(wgpu::MapMode::Read, ..size, move |outcome| drop(sender.send(outcome)));
            self.wait_for(None)?;
            self.in_flight.clear();
            mapped.try_recv().map_err(failed)?.map_err(failed)?;
            out.copy_from_slice(&staging.get_mapped_range(..size).map_err(failed)?[skipped..][..out.len()]);
            staging.unmap();
            self.staging = Some(staging);
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.send(None)?;
        self.in_flight.clear();
        self.wait_for(None)
    }

    fn load(&mut self, kernel: &Kernel) -> Result<usize> {
        let program = self.programs.len();
        self.programs.push(scoped(&self.device, || self.compile(kernel))?);
        self.uncompiled.extend(self.is_software.then_some(program));
        Ok(program)
    }

    fn submit(&mut self, commands: Vec<Command>, _: Option<usize>) -> Result<()> {
        if self.bind_groups.len() > MAX_BIND_GROUPS {
            self.bind_groups.clear();
        }
        let (mut encoder, mut parameters) =
            (self.device.create_command_encoder(&Default::default()), Vec::<u8>::new());
        let (mut pass, mut must_wait) = (encoder.begin_compute_pass(&Default::default()), false);
        for Command { work, addresses, words } in commands {
            let Work::Kernel(program) = work else { unreachable!("this driver has no library") };
            must_wait |= self.uncompiled.remove(&program);
            pass.set_pipeline(&self.programs[program].0);
            pass.set_bind_group(
                0,
                self.bind_group(program, addresses, words.len()),
                &[parameters.len() as u32],
            );
            let rows = words[0].div_ceil(self.groups_per_axis);
            pass.dispatch_workgroups(words[0].div_ceil(rows), rows, 1);
            parameters.extend_from_slice(bytemuck::cast_slice(&words));
            parameters.resize(parameters.len().next_multiple_of(self.parameter_alignment), 0);
        }
        drop(pass);
        // A write takes effect after the earlier submissions and before this one.
        self.queue.write_buffer(&self.parameters, 0, &parameters);
        self.send(Some(encoder))?;
        if must_wait { self.wait_for(None) } else { Ok(()) }
    }
}
