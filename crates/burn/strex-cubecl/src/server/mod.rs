//! One device's server: its state, and how its work reaches strex.
//!
//! CubeCL calls the server from one thread, and passes the id of the caller's stream. `calls.rs`
//! has those calls.
//!
//! A launch or an upload cannot return an error. So its error is stored with the bytes that it was
//! to write, and passes to whatever is computed from them. Reading any of those bytes returns it.

mod calls;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cubecl_common::bytes::{AllocationProperty, Bytes};
use cubecl_common::device::{DeviceId, DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_environment::backtrace::BackTrace;
use cubecl_environment::stream::StreamId;
use cubecl_server::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_server::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl_server::id::GraphId;
use cubecl_server::kernel::CubeKernel;
use cubecl_server::memory_management::MemoryAllocationMode;
use cubecl_server::server::{
    CopyDescriptor, CubeCount, DeviceCaptures, IoError, KernelArguments, KernelResource,
    ServerError, ServerUtilities, StreamCaptureState,
};
use strex::{Buffer, Device, Stream};

use crate::errors::{Convert, Outcome, invalid};
use crate::graphs::{Graph, Recording};
use crate::kernels::{Compiled, Kernels};
use crate::memory::{Memory, Place, is_packed};
use crate::profiles::Profiles;
use crate::work::{Action, Operand, ShapeLists, Work};
use crate::{Resource, properties};

/// CubeCL's server for one strex device.
#[derive(Debug)]
pub struct StrexServer {
    device: Outcome<Device>,
    utilities: Arc<ServerUtilities>,
    /// The most strex streams to use. CubeCL has a stream for each thread by default. Each maps to
    /// a *lane*, its id modulo this number, and each lane has one strex stream.
    most_lanes: u64,
    lanes: BTreeMap<u64, Stream>,
    /// This and `captures` are keyed by CubeCL's stream, so that two streams in one lane do not
    /// disturb each other.
    modes: HashMap<StreamId, MemoryAllocationMode>,
    captures: HashMap<StreamId, (StreamCaptureState, Recording)>,
    capture_status: DeviceCaptures,
    graphs: HashMap<GraphId, Graph>,
    memory: Memory,
    kernels: Kernels,
    shape_lists: ShapeLists,
    profiles: Profiles,
}

impl DeviceService for StrexServer {
    /// CubeCL allows no error here. If the device does not open, each later use gives the cause.
    fn init(id: DeviceId) -> Self {
        let device = strex::open(id.index_id.into()).convert();
        let properties =
            device.as_ref().map_or_else(|_| properties::of_no_device(), properties::of_device);
        // CubeCL's autotuner stores its choices under this name. They are valid for only one kind
        // of device, so the name is the device's fingerprint.
        let name = properties.identity.fingerprint.clone().leak();
        let (utilities, capture_status) = ServerUtilities::init(
            ServiceId::of::<Self>(id),
            name,
            properties,
            properties::of_target(),
            Arc::default(),
            ContiguousMemoryLayoutPolicy::new(properties::ALIGNMENT),
        );
        let most_lanes = u64::from(CubeClRuntimeConfig::get().streaming.max_streams).max(1);
        let (lanes, modes, captures, graphs, memory, kernels, shape_lists, profiles) =
            Default::default();
        let utilities = Arc::new(utilities);
        Self {
            device,
            utilities,
            most_lanes,
            lanes,
            modes,
            captures,
            capture_status,
            graphs,
            memory,
            kernels,
            shape_lists,
            profiles,
        }
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

/// The bytes that a tensor's descriptor names.
fn place_of(descriptor: &CopyDescriptor) -> Outcome<Place> {
    let CopyDescriptor { handle, shape, strides, elem_size } = descriptor;
    if !is_packed(shape, strides) {
        return Err(IoError::UnsupportedStrides { backtrace: BackTrace::capture() }.into());
    }
    let (Place { id, range }, elem_size) = (handle.into(), *elem_size as u64);
    let size = shape.iter().fold(elem_size, |size, &side| size.saturating_mul(side as u64));
    let end = range.start.saturating_add(size);
    if end > range.end {
        return Err(invalid(format!(
            "a tensor of {size} bytes does not fit the bytes {range:?} of its handle"
        )));
    }
    Ok(Place { id, range: range.start..end })
}

impl StrexServer {
    fn lane(&self, id: StreamId) -> u64 {
        id.value % self.most_lanes
    }

    /// The strex stream for one of CubeCL's. The first lane that is used gets the device's main
    /// stream, so a single-threaded program creates no other.
    fn stream(&mut self, id: StreamId) -> Outcome<Stream> {
        let (device, lane) = (self.device.as_ref().map_err(Clone::clone)?, self.lane(id));
        if !self.lanes.contains_key(&lane) {
            let stream = if self.lanes.is_empty() {
                device.stream()
            } else {
                device.new_stream().convert()?
            };
            self.lanes.insert(lane, stream);
        }
        Ok(self.lanes[&lane].clone())
    }

    fn recording(&mut self, id: StreamId) -> Option<&mut Recording> {
        self.captures
            .get_mut(&id)
            .filter(|(state, _)| state.is_recording())
            .map(|(_, recording)| recording)
    }

    /// As `stream`, for a call that cannot be part of a graph. It fails during a recording.
    fn running_stream(&mut self, id: StreamId, call: &str) -> Outcome<Stream> {
        if self.recording(id).is_some() {
            return Err(ServerError::graph_state(format!(
                "{call}: the stream is recording a graph, whose work has not run"
            )));
        }
        self.stream(id)
    }

    /// A place's memory. Fails if the work that was to write it failed.
    fn resource(&mut self, place: Place, id: StreamId, call: &str) -> Outcome<Resource> {
        let stream = self.running_stream(id, call)?;
        self.memory.check([place.clone()].into_iter())?;
        let buffer = self.memory.buffer(&place)?.ok_or_else(without_memory)?;
        Ok(Resource { buffer, range: place.range.start as usize..place.range.end as usize, stream })
    }

    fn operand(&mut self, place: Place, writes: bool, id: StreamId) -> Outcome<Operand> {
        let buffer: Option<Arc<Buffer<u8>>> = self.memory.buffer(&place)?;
        if buffer.is_none()
            && !self.recording(id).is_some_and(|own| own.allocations.contains_key(&place.id))
        {
            return Err(without_memory());
        }
        Ok(Operand { place, buffer, writes })
    }

    /// Queues work, or lists it if the stream is recording.
    ///
    /// # Safety
    ///
    /// As for [`Work::queue`].
    unsafe fn submit(&mut self, work: Work, id: StreamId) -> Outcome {
        if let Some(recording) = self.recording(id) {
            recording.work.push(work);
            return Ok(());
        }
        // SAFETY: the caller's promise is the same.
        unsafe { work.queue(&self.stream(id)?) }.convert()
    }

    /// Stores the outcome of work that writes these places. An error is also logged, and passed to
    /// `spoil`.
    fn settle(&mut self, written: &[Place], outcome: &Outcome, id: StreamId) {
        self.memory.settle(written, outcome);
        if let Err(error) = outcome {
            self.utilities.logger.log_failure(error);
            self.spoil(error, id);
        }
    }

    /// Makes the stream's open profiles, and the graph that it is recording, fail with this error
    /// when they end.
    fn spoil(&mut self, error: &ServerError, id: StreamId) {
        self.lanes
            .get(&self.lane(id))
            .into_iter()
            .for_each(|stream| self.profiles.fail(stream, error));
        self.recording(id)
            .into_iter()
            .for_each(|own| _ = own.failure.get_or_insert_with(|| error.clone()));
    }

    fn upload(&mut self, descriptor: &CopyDescriptor, data: Bytes, id: StreamId) -> Outcome {
        let Place { id: memory, range } = place_of(descriptor)?;
        let end = range.start.saturating_add(data.len() as u64);
        if end > range.end {
            return Err(invalid(format!(
                "{} bytes do not fit a tensor of {}",
                data.len(),
                range.end - range.start
            )));
        }
        // Reading data that is still on a device would call a server, and this is a server's own
        // thread.
        if matches!(data.property(), AllocationProperty::Device) {
            return Err(invalid("the data is still on a device; read it before you upload it"));
        }
        // The data may be backed by a file. Read it now, while an error can still be reported.
        data.read(Default::default())
            .map_err(|error| invalid(format!("the data cannot be read: {error:?}")))?;
        let operands =
            vec![self.operand(Place { id: memory, range: range.start..end }, true, id)?];
        // SAFETY: `submit` asks for a promise only about kernels, and this is an upload.
        unsafe { self.submit(Work { operands, action: Action::Upload(data) }, id) }
    }

    /// The blocks of a launch, which may have to be read from the device.
    fn blocks(&mut self, count: &CubeCount, id: StreamId) -> Outcome<[u32; 3]> {
        match count {
            &CubeCount::Static(x, y, z) => Ok([x, y, z]),
            CubeCount::Dynamic(binding) => {
                let (resource, mut blocks) =
                    (self.resource(binding.into(), id, "a dynamic cube count")?, [0; 3]);
                let view =
                    resource.view().and_then(|view| view.view(..size_of_val(&blocks))).convert()?;
                resource
                    .stream
                    .download_into(bytemuck::cast_slice_mut(&mut blocks), view)
                    .convert()?;
                Ok(blocks)
            }
        }
    }

    /// # Safety
    ///
    /// The kernel is sound for these arguments.
    unsafe fn launch_kernel(
        &mut self,
        kernel: &dyn CubeKernel,
        count: &CubeCount,
        arguments: KernelArguments,
        id: StreamId,
    ) {
        let (kernel_id, device) = (kernel.id(), self.device.clone());
        let compiled = device.and_then(|device| {
            self.kernels.get(&device, (&kernel_id, kernel), &self.utilities, &mut self.memory)
        });
        let io = compiled.as_ref().ok().and_then(|compiled| compiled.io.as_deref());
        let written = Vec::from_iter(arguments.buffers_written(io).map(Place::from));
        let ready = compiled.clone().and_then(|compiled| Ok((compiled, self.blocks(count, id)?)));
        let outcome = match ready {
            // An empty grid writes nothing, so an earlier error on its outputs stays.
            Ok((_, blocks)) if blocks.contains(&0) => return,
            Ok((compiled, blocks)) => {
                let read = arguments.buffers_read(io).map(Place::from);
                if let Some(error) = self.memory.pass_on(&kernel_id, read, &written) {
                    return self.spoil(&error, id);
                }
                // SAFETY: the caller's promise is the same.
                self.work(compiled, blocks, arguments, id)
                    .and_then(|work| unsafe { self.submit(work, id) })
            }
            Err(error) => Err(error),
        };
        self.settle(&written, &outcome, id);
    }

    fn work(
        &mut self,
        compiled: Arc<Compiled>,
        blocks: [u32; 3],
        arguments: KernelArguments,
        id: StreamId,
    ) -> Outcome<Work> {
        let mut operands = Vec::with_capacity(arguments.resources.len());
        for (index, resource) in arguments.resources.iter().enumerate() {
            let KernelResource::Buffer(binding) = resource else {
                return Err(invalid("strex has no tensor maps"));
            };
            let io = compiled.io.as_ref().unwrap_or(&arguments.declared_io).get(index);
            operands.push(self.operand(
                binding.into(),
                io.is_none_or(|io| io.is_writable()),
                id,
            )?);
        }
        let stream = self.stream(id)?;
        Ok(Work {
            operands,
            action: self.shape_lists.action(
                &stream,
                &mut self.memory,
                compiled,
                blocks,
                arguments.info,
            )?,
        })
    }
}

fn without_memory() -> ServerError {
    ServerError::graph_state(
        "the buffer was made while a graph was recorded, and has no memory until that succeeds",
    )
}
