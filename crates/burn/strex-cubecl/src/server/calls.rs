//! The calls that CubeCL makes on a server.

use std::future::ready;
use std::sync::Arc;

use cubecl_common::bytes::Bytes;
use cubecl_common::profile::ProfileDuration;
use cubecl_environment::future::DynFut;
use cubecl_environment::stream::StreamId;
use cubecl_server::dry_run::LaunchMode;
use cubecl_server::id::GraphId;
use cubecl_server::kernel::CubeKernel;
use cubecl_server::logging::ServerLogger;
use cubecl_server::memory_management::{
    ManagedMemoryHandle, MemoryAllocationMode, StreamMemoryReport,
};
use cubecl_server::server::{
    BufferBinding, CopyDescriptor, CubeCount, KernelArguments, ProfileError, ProfilingToken,
    Server, ServerCommunication, ServerError, ServerStorage, ServerUtilities,
};
use cubecl_server::storage::ManagedResource;
use strex::ErrorKind;

use super::{StrexServer, place_of};
use crate::errors::{Convert, Outcome};
use crate::memory::{Origin, Place};
use crate::{Resource, Storage, report};

/// A read of more bytes than this is copied in pieces through staging, so that it does not pin its
/// whole size at once.
const LARGEST_PINNED_READ: usize = 64 << 20;

fn download(resource: &Resource) -> strex::Result<DynFut<strex::Result<Vec<u8>>>> {
    let (stream, view) = (resource.stream(), resource.view()?);
    match (view.len() <= LARGEST_PINNED_READ).then(|| stream.download_async(view)) {
        Some(Ok(download)) => Ok(Box::pin(download.into_future())),
        Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => Err(error),
        _ => Ok(Box::pin(ready(stream.download(view)))),
    }
}

impl Server for StrexServer {
    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    fn initialize_memory(
        &mut self,
        handle: ManagedMemoryHandle,
        size: u64,
        id: StreamId,
    ) -> Outcome {
        let origin =
            Origin { lane: self.lane(id), mode: self.modes.get(&id).copied().unwrap_or_default() };
        let put_off = self
            .recording(id)
            .map(|own| own.allocations.insert(handle.clone().binding().id(), size));
        let added = self.stream(id).and_then(|stream| {
            self.memory.add(&handle, size, origin, put_off.is_none().then_some(&stream))
        });
        added.inspect_err(|error| self.memory.refuse(&handle, error.clone()))
    }

    fn read(
        &mut self,
        descriptors: Vec<CopyDescriptor>,
        id: StreamId,
    ) -> DynFut<Outcome<Vec<Bytes>>> {
        self.memory.poll(0);
        let checked = self.memory.check(descriptors.iter().map(|it| Place::from(&it.handle)));
        let start =
            |descriptor| download(&self.resource(place_of(descriptor)?, id, "read")?).convert();
        let downloads =
            checked.and_then(|()| descriptors.iter().map(start).collect::<Outcome<Vec<_>>>());
        Box::pin(async move {
            let mut all = Vec::new();
            for download in downloads? {
                all.push(Bytes::from_bytes_vec(download.await.convert()?));
            }
            Ok(all)
        })
    }

    fn write(&mut self, descriptors: Vec<(CopyDescriptor, Bytes)>, id: StreamId) {
        for (descriptor, data) in descriptors {
            let (mut place, size) = (Place::from(&descriptor.handle), data.len() as u64);
            let outcome = self.upload(&descriptor, data, id);
            if outcome.is_ok() {
                place.range.end = place.range.start + size;
            }
            self.settle(&[place], &outcome, id);
        }
    }

    fn sync(&mut self, handles: Vec<BufferBinding>, id: StreamId) -> DynFut<Outcome> {
        self.memory.sweep();
        let mark = self
            .check(handles, id)
            .and_then(|()| self.running_stream(id, "sync")?.mark().convert());
        Box::pin(async move { mark?.await.convert() })
    }

    fn check(&mut self, handles: Vec<BufferBinding>, _: StreamId) -> Outcome {
        self.memory.check(handles.iter().map(Place::from))
    }

    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        count: CubeCount,
        arguments: KernelArguments,
        id: StreamId,
        mode: LaunchMode,
    ) {
        if !mode.is_skipped() {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.launch_kernel(&*kernel, &count, arguments, id) };
        }
        let compile = |device| {
            self.kernels.get(&device, (&kernel.id(), &*kernel), &self.utilities, &mut self.memory)
        };
        if let Err(error) = self.device.clone().and_then(compile) {
            self.spoil(&error, id);
        }
    }

    /// strex queues all work at once, so there is nothing to flush.
    fn flush(&mut self, id: StreamId) -> Outcome {
        self.memory.poll(0);
        self.stream(id).map(drop)
    }

    fn graph_prepare(&mut self, id: StreamId) -> Outcome {
        self.stream(id)?;
        let new = || (self.capture_status.stream(), Default::default());
        self.captures.entry(id).or_insert_with(new).0.prepare(id)
    }

    fn begin_capture(&mut self, id: StreamId) -> Outcome {
        match self.captures.get_mut(&id) {
            Some((state, _)) => state.begin(),
            None => self.capture_status.stream().begin(),
        }
    }

    fn end_capture(&mut self, id: StreamId) -> Outcome<GraphId> {
        let stream = self.stream(id)?;
        let unprepared = || (self.capture_status.stream(), Default::default());
        let (mut state, recording) = self.captures.remove(&id).unwrap_or_else(unprepared);
        if let Err(error) = state.end(id) {
            self.captures.extend(state.is_active().then_some((id, (state, recording))));
            return Err(error);
        }
        let (name, graph) = (GraphId::new(), recording.finish(&stream, &mut self.memory)?);
        self.graphs.insert(name, graph);
        Ok(name)
    }

    fn replay(&mut self, name: GraphId, id: StreamId) -> Outcome {
        let stream = self.running_stream(id, "replay")?;
        let graph = self.graphs.remove(&name).ok_or_else(|| {
            ServerError::graph_state("replay: the graph is unknown, or was destroyed")
        })?;
        let inputs = graph.inputs.iter().filter(|place| self.memory.slots.contains_key(&place.id));
        let outcome = self
            .memory
            .check(inputs.cloned())
            .and_then(|()| stream.replay(&graph.captured).convert());
        self.settle(&graph.written, &outcome, id);
        self.graphs.insert(name, graph);
        outcome
    }

    /// strex keeps a dropped graph's memory until its replays end.
    fn graph_destroy(&mut self, name: GraphId, _: StreamId) {
        self.graphs.remove(&name);
    }

    fn memory_report(&mut self, id: StreamId) -> Option<StreamMemoryReport> {
        let lane = self.lane(id);
        let device = self.lanes.get(&lane)?.device();
        self.memory.sweep();
        let whole = (self.lanes.keys().next() == Some(&lane)).then(|| device.memory_stats());
        Some(StreamMemoryReport {
            stream: id,
            pools: report::of_lane(&self.memory, lane, whole),
            auxiliary: Vec::new(),
        })
    }

    fn stream_ids(&self) -> Vec<StreamId> {
        self.lanes.keys().map(|&value| StreamId { value }).collect()
    }

    fn memory_cleanup(&mut self, id: StreamId) -> Outcome {
        self.memory.sweep();
        self.shape_lists.clear();
        self.stream(id)?.device().trim().map(drop).convert()
    }

    fn start_profile(&mut self, id: StreamId) -> Outcome<ProfilingToken> {
        let stream = self.running_stream(id, "start_profile")?;
        self.profiles.start(stream)
    }

    fn end_profile(
        &mut self,
        id: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        let profile = self.profiles.end(token)?;
        self.running_stream(id, "end_profile").map(|_| profile).map_err(|error| (&error).into())
    }

    fn abandon_profile(&mut self, _: StreamId, token: ProfilingToken) {
        self.profiles.abandon(token);
    }

    /// One pool serves every mode, so the mode only decides which part of a memory report lists an
    /// allocation.
    fn allocation_mode(&mut self, mode: MemoryAllocationMode, id: StreamId) {
        match mode {
            MemoryAllocationMode::Auto => self.modes.remove(&id),
            _ => self.modes.insert(id, mode),
        };
    }
}

/// CubeCL copies between devices through the host, and refuses collectives with an error of its own.
impl ServerCommunication for StrexServer {}

impl ServerStorage for StrexServer {
    type Storage = Storage;

    fn get_resource(
        &mut self,
        binding: BufferBinding,
        id: StreamId,
    ) -> Outcome<ManagedResource<Resource>> {
        let resource = self.resource(Place::from(&binding), id, "get_resource")?;
        Ok(ManagedResource::new(binding.memory, resource))
    }
}
