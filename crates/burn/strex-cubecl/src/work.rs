//! A launch or an upload, in a form that can be queued at once or kept for a graph.

use std::collections::HashMap;
use std::sync::Arc;

use cubecl_common::bytes::Bytes;
use cubecl_server::server::MetadataBindingInfo;
use strex::{Buffer, ByValue, Grid, KernelArgument, Stream, View, ViewMut};

use crate::errors::Outcome;
use crate::kernels::Compiled;
use crate::memory::{Memory, Place};

/// How many lists of shapes stay on the device. Each has a few hundred bytes.
const MOST_SHAPE_LISTS: usize = 4096;

/// One buffer that a launch or an upload uses.
#[derive(Debug)]
pub(crate) struct Operand {
    pub(crate) place: Place,
    /// `None` if it was allocated during a recording, and has no memory yet.
    pub(crate) buffer: Option<Arc<Buffer<u8>>>,
    pub(crate) writes: bool,
}

#[derive(Debug)]
pub(crate) enum Action {
    Upload(Bytes),
    Launch {
        compiled: Arc<Compiled>,
        blocks: [u32; 3],
        /// The scalars and the lengths.
        values: Vec<u64>,
        shapes: Option<Arc<Buffer<u8>>>,
    },
}

#[derive(Debug)]
pub(crate) struct Work {
    pub(crate) operands: Vec<Operand>,
    pub(crate) action: Action,
}

enum Pointer<'a> {
    Const(View<'a, u8>),
    Mut(ViewMut<'a, u8>),
}

impl Work {
    /// Queues it. Every operand must have its buffer by now.
    ///
    /// # Safety
    ///
    /// A kernel is sound for its arguments, as CubeCL's caller has promised.
    pub(crate) unsafe fn queue(&self, stream: &Stream) -> strex::Result<()> {
        let mut pointers = Vec::with_capacity(self.operands.len());
        for Operand { place, buffer, writes } in &self.operands {
            let buffer = buffer.as_ref().expect("work is queued only once it has its memory");
            let range = place.range.start as usize..place.range.end as usize;
            pointers.push(match writes {
                true => Pointer::Mut(buffer.shared_mut().view_mut(range)?),
                false => Pointer::Const(buffer.view(range)?),
            });
        }
        match (&self.action, &mut pointers[..]) {
            (Action::Upload(data), [Pointer::Mut(view)]) => stream.upload_into(view, data),
            (Action::Upload(_), _) => unreachable!("an upload has one operand, which it writes"),
            (Action::Launch { compiled, blocks, values, shapes }, pointers) => {
                let (shapes, by_value) = (shapes.as_deref(), ByValue(bytemuck::cast_slice(values)));
                let mut list = Vec::from_iter(pointers.iter().map(|pointer| match pointer {
                    Pointer::Const(view) => view as &dyn KernelArgument,
                    Pointer::Mut(view) => view,
                }));
                list.extend(shapes.iter().map(|shapes| shapes as &dyn KernelArgument));
                list.extend((!values.is_empty()).then_some(&by_value as &dyn KernelArgument));
                let grid =
                    Grid::new(*blocks, compiled.threads).with_shared_bytes(compiled.shared_bytes);
                // SAFETY: the caller's promise, and the order is that of CubeCL's parameters.
                unsafe { stream.launch(&compiled.kernel, grid, &list[..]) }
            }
        }
    }
}

/// A cache of the shapes and strides that launches have used, each list in a device buffer. The
/// lists vary in length, so they cannot be passed by value.
#[derive(Debug, Default)]
pub(crate) struct ShapeLists(HashMap<Vec<u64>, Arc<Buffer<u8>>>);

impl ShapeLists {
    /// Divides a launch's numbers into those that go by value and those in a buffer.
    pub(crate) fn action(
        &mut self,
        stream: &Stream,
        memory: &mut Memory,
        compiled: Arc<Compiled>,
        blocks: [u32; 3],
        info: MetadataBindingInfo,
    ) -> Outcome<Action> {
        let MetadataBindingInfo { data: mut values, dynamic_metadata_offset } = info;
        let fixed = dynamic_metadata_offset.min(values.len());
        let takes_shapes = compiled.takes_shapes.unwrap_or(fixed < values.len());
        let shapes =
            takes_shapes.then(|| self.get(stream, memory, &values[fixed..])).transpose()?;
        values.truncate(fixed);
        Ok(Action::Launch { compiled, blocks, values, shapes })
    }

    fn get(
        &mut self,
        stream: &Stream,
        memory: &mut Memory,
        words: &[u64],
    ) -> Outcome<Arc<Buffer<u8>>> {
        if let Some(known) = self.0.get(words) {
            return Ok(known.clone());
        }
        if self.0.len() >= MOST_SHAPE_LISTS {
            self.clear();
        }
        let upload = || stream.upload(bytemuck::cast_slice(words));
        let buffer = memory.with_room(|| stream.device().with_label("CubeCL's shapes", upload))?;
        Ok(self.0.entry(words.to_vec()).or_insert(buffer.into()).clone())
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
