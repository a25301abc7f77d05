//! The handles of cuBLAS and rocBLAS, and their product of column-major matrices.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use half::{bf16, f16};
use strex_platform::{Argument, RustKernel, RustParameter};

use super::{ContextId, Driver};
use crate::Vendor;
use crate::status::{Fault, Result, unknown};

/// The types of elements. They are plain numbers and not an enum, because they are passed to a
/// kernel, whose arguments must be valid with any bits.
pub(crate) const F16: u64 = 0;
pub(crate) const BF16: u64 = 1;
pub(crate) const F32: u64 = 2;
pub(crate) const F64: u64 = 3;
/// Only for accumulating: sums are `F32`, and the inputs are cut to 10 bits of fraction.
pub(crate) const TF32: u64 = 4;

const SIZES: [u64; 4] = [2, 2, 4, 8];

#[derive(Default)]
pub(super) struct Tables(BTreeMap<usize, Handle>);

struct Handle {
    context: ContextId,
    stream: usize,
    /// Its address and size, unless the library is to allocate its own.
    workspace: Option<(u64, u64)>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Matrix {
    pub(crate) address: u64,
    pub(crate) element: u64,
    /// 0 or 1.
    pub(crate) is_transposed: u64,
    pub(crate) leading: i64,
    pub(crate) stride: i64,
}

impl Matrix {
    /// The bytes that a batch spans, if it has those rows and columns after any transposing.
    fn bytes(&self, name: &str, (rows, columns): (i64, i64), batch: i64) -> Result<u64> {
        let (rows, columns) =
            if self.is_transposed == 1 { (columns, rows) } else { (rows, columns) };
        rule!(self.leading >= rows.max(1), "ld{name} is {} for {rows} rows", self.leading);
        rule!(self.address != 0 && self.stride >= 0, "{name} is null, or its stride is negative");
        let len = (batch - 1) * self.stride + (columns - 1) * self.leading + rows;
        Ok(if rows * columns * batch == 0 { 0 } else { len as u64 * SIZES[self.element as usize] })
    }

    fn at(&self, matrix: i64, row: i64, column: i64) -> u64 {
        let (row, column) = if self.is_transposed == 1 { (column, row) } else { (row, column) };
        let index = matrix * self.stride + column * self.leading + row;
        self.address + index as u64 * SIZES[self.element as usize]
    }
}

/// # Safety
///
/// An element of that type is there.
unsafe fn read(element: u64, address: u64) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        match element {
            F16 => (*(address as *const f16)).to_f64(),
            BF16 => (*(address as *const bf16)).to_f64(),
            F64 => *(address as *const f64),
            _ => f64::from(*(address as *const f32)),
        }
    }
}

/// # Safety
///
/// There is room for an element of that type.
unsafe fn write(element: u64, address: u64, value: f64) {
    // SAFETY: the caller's promise.
    unsafe {
        match element {
            F16 => *(address as *mut f16) = f16::from_f32(value as f32),
            BF16 => *(address as *mut bf16) = bf16::from_f32(value as f32),
            F64 => *(address as *mut f64) = value,
            _ => *(address as *mut f32) = value as f32,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Product {
    sizes: [i64; 4],
    matrices: [Matrix; 3],
    sums: u64,
    alpha: f64,
    beta: f64,
}

// SAFETY: it is made of numbers of eight bytes.
unsafe impl RustParameter for Product {}

fn kernel() -> RustKernel {
    // The pointers are there so that the simulator checks the memory behind them.
    RustKernel::new(
        |_, (_, _, _, _, product): (*const u8, *const u8, *mut u8, *mut u8, Product)| {
            let Product { sizes: [m, n, k, batch], matrices: [a, b, c], sums, alpha, beta } =
                product;
            let round = |x: f64| match sums {
                TF32 => f32::from_bits((x as f32).to_bits() & !0x1fff).into(),
                _ => x,
            };
            for index in 0..batch * m * n {
                let (matrix, i, j) = (index / (m * n), index % m, index / m % n);
                // SAFETY: the elements are within the ranges that the simulator checked.
                unsafe {
                    let get = |of: Matrix, i, j| read(of.element, of.at(matrix, i, j));
                    let sum: f64 = (0..k).map(|l| round(get(a, i, l)) * round(get(b, l, j))).sum();
                    let old = if beta == 0.0 { 0.0 } else { beta * get(c, i, j) };
                    write(c.element, c.at(matrix, i, j), alpha * sum + old);
                }
            }
        },
    )
}

impl Driver {
    pub(crate) fn create_blas(&mut self) -> Result<usize> {
        let (context, id) = (self.current()?.id, self.new_handle());
        self.blas.0.insert(id, Handle { context, stream: 0, workspace: None });
        Ok(id)
    }

    /// A handle of the current context.
    fn blas(&mut self, id: usize) -> Result<&mut Handle> {
        let owner = self.blas.0.get(&id).ok_or_else(|| unknown("BLAS handle", id))?.context;
        self.current_as(owner, "BLAS handle")?;
        Ok(self.blas.0.get_mut(&id).expect("it was found above"))
    }

    pub(crate) fn check_blas(&mut self, id: usize) -> Result {
        self.blas(id).map(drop)
    }

    /// Changes a handle's stream. cuBLAS then forgets the handle's workspace. rocBLAS queries the
    /// old stream, so that one must still be alive.
    pub(crate) fn set_blas_stream(&mut self, id: usize, stream: usize) -> Result {
        let old = std::mem::replace(&mut self.blas(id)?.stream, stream);
        match self.vendor {
            Vendor::Nvidia => self.blas(id)?.workspace = None,
            Vendor::Amd if old != 0 => _ = self.stream(old)?,
            Vendor::Amd => {}
        }
        Ok(())
    }

    pub(crate) fn set_blas_workspace(&mut self, id: usize, address: u64, bytes: u64) -> Result {
        rule!(address.is_multiple_of(256), "the workspace at {address:#x} is not aligned");
        self.blas(id)?.workspace = Some((address, bytes));
        Ok(())
    }

    /// `sizes` are `m`, `n`, `k` and the batch's count.
    ///
    /// # Safety
    ///
    /// The scalars point to numbers of the sums' type.
    pub(crate) unsafe fn gemm(
        &mut self,
        id: usize,
        sizes: [c_int; 4],
        matrices @ [a, b, c]: [Matrix; 3],
        (sums, scalars): (u64, [*const c_void; 2]),
    ) -> Result {
        let Handle { stream, workspace, .. } = *self.blas(id)?;
        let lacking = || Fault::Violation("the library would allocate a workspace".into());
        let workspace = workspace.ok_or_else(lacking)?;
        let is_offered = match (a.element, c.element, sums) {
            (F16 | BF16, output, F32) => output == a.element || output == F32,
            (F32, F32, F32 | TF32) | (F64, F64, F64) => true,
            _ => false,
        };
        rule!(is_offered && a.element == b.element, "there is no product of these types");
        rule!(sizes.iter().all(|&size| size >= 0), "a size of {sizes:?} is negative");
        let sizes @ [m, n, k, batch] = sizes.map(i64::from);
        let ranges = [
            (a.address, a.bytes("a", (m, k), batch)?),
            (b.address, b.bytes("b", (k, n), batch)?),
            (c.address, c.bytes("c", (m, n), batch)?),
            workspace,
        ];
        let (context, stream) = self.queue(stream)?;
        let mut arguments = Vec::new();
        for (address, bytes) in &ranges {
            self.check_access(context.device, *address, *bytes)?;
            arguments.push(Argument::of(address).with_extent(*bytes));
        }
        // SAFETY: the caller's promise.
        let [alpha, beta] = scalars.map(|scalar| unsafe { read(sums, scalar as u64) });
        let product = Product { sizes, matrices, sums, alpha, beta };
        arguments.push(Argument::of(&product));
        // SAFETY: the kernel stays within the ranges, which the simulator checks.
        unsafe { self.launch_built_in((&context, stream), ("gemm", kernel), &arguments) }
    }
}
