//! From the bytes at an address to an instruction, by way of comgr, AMD's compiler library.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex};

use super::Run;
use super::set::Table;
use crate::exports::loaded_symbol;
use crate::pages::PageTable;
use crate::settings::SETTINGS;
use crate::{Stop, give_up};

/// HIP has loaded one of these before it runs any kernel.
const COMGR: [&CStr; 2] = [c"libamd_comgr.so.3", c"libamd_comgr.so.2"];

/// An instruction's bytes. One that has only four is followed here by the next one's.
type Bytes = [u8; 8];

pub(super) struct Instruction {
    pub(super) text: String,
    pub(super) size: u64,
    pub(super) run: Run,
}

/// An address, the launch in which it was read, and the instruction there.
type Entry = (u64, u64, &'static Instruction);

/// The instructions that one queue has met in its present launch, by address.
///
/// Code comes and goes between launches, so each launch reads it again.
pub(super) struct Cache {
    entries: Box<[Option<Entry>; Self::ENTRIES]>,
    launch: u64,
}

impl Cache {
    const ENTRIES: usize = 1 << 13;

    pub(super) fn new() -> Self {
        Self { entries: Box::new([None; _]), launch: 0 }
    }

    pub(super) fn forget(&mut self) {
        self.launch += 1;
    }

    #[inline(always)]
    pub(super) fn fetch(
        &mut self,
        pages: &PageTable,
        address: u64,
    ) -> Result<&'static Instruction, Stop> {
        let entry = &mut self.entries[address as usize / 4 % Self::ENTRIES];
        match *entry {
            Some((at, launch, instruction)) if (at, launch) == (address, self.launch) => {
                Ok(instruction)
            }
            _ => Ok(entry.insert((address, self.launch, decode(pages, address)?)).2),
        }
    }
}

/// Decodes the same bytes only once in the life of the process.
#[inline(never)]
fn decode(pages: &PageTable, address: u64) -> Result<&'static Instruction, Stop> {
    static DECODER: LazyLock<Mutex<Decoder>> = LazyLock::new(|| Mutex::new(Decoder::new()));
    let words: [u32; 2] = [pages.read(address)?, pages.read(address + 4).unwrap_or(0)];
    let (bytes, mut decoder) = (bytemuck::cast(words), DECODER.lock().unwrap());
    if let Some(known) = decoder.known.get(&bytes) {
        return Ok(known);
    }
    let undecodable =
        || Stop::Missing(format!("the instruction {words:08x?}, which comgr cannot read"));
    let (text, size) = decoder.disassemble(bytes).ok_or_else(undecodable)?;
    let run = decoder.table.build(&text).map_err(Stop::Missing)?;
    Ok(decoder.known.entry(bytes).or_insert(Box::leak(Box::new(Instruction { text, size, run }))))
}

/// What comgr's callbacks read from and write to.
struct Exchange {
    bytes: Bytes,
    text: String,
}

type Read = extern "C" fn(from: u64, to: *mut u8, size: u64, &mut Exchange) -> u64;
type Print = extern "C" fn(text: *const c_char, &mut Exchange);
type Annotate = extern "C" fn(address: u64, &mut Exchange);
type Create = unsafe extern "C" fn(isa: *const c_char, Read, Print, Annotate, &mut u64) -> c_int;
type Disassemble = unsafe extern "C" fn(u64, address: u64, &mut Exchange, size: &mut u64) -> c_int;

extern "C" fn read(from: u64, to: *mut u8, size: u64, exchange: &mut Exchange) -> u64 {
    let rest = exchange.bytes.get(from as usize..).unwrap_or_default();
    let size = rest.len().min(size as usize);
    // SAFETY: comgr has room for the size that it asked for.
    unsafe { to.copy_from(rest.as_ptr(), size) };
    size as u64
}

extern "C" fn print(text: *const c_char, exchange: &mut Exchange) {
    // SAFETY: comgr gives a C string.
    exchange.text = unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().into();
}

extern "C" fn annotate(_: u64, _: &mut Exchange) {}

struct Decoder {
    table: Table,
    known: HashMap<Bytes, &'static Instruction>,
    disassembler: u64,
    disassemble: Disassemble,
}

impl Decoder {
    fn new() -> Self {
        let target = SETTINGS.target.name;
        let lacking =
            || -> ! { give_up(format_args!("HIP has loaded no comgr that can read {target}")) };
        let symbol = |name| loaded_symbol(&COMGR, name).unwrap_or_else(|| lacking());
        let isa = CString::new(format!("amdgcn-amd-amdhsa--{target}")).unwrap_or_default();
        let mut disassembler = 0;
        // SAFETY: comgr's functions of these names have these signatures.
        let disassemble = unsafe {
            let create = symbol(c"amd_comgr_create_disassembly_info");
            let create = std::mem::transmute::<*mut c_void, Create>(create);
            if create(isa.as_ptr(), read, print, annotate, &mut disassembler) != 0 {
                lacking();
            }
            std::mem::transmute::<*mut c_void, Disassemble>(symbol(
                c"amd_comgr_disassemble_instruction",
            ))
        };
        Self { table: Table::new(), known: HashMap::new(), disassembler, disassemble }
    }

    /// The text and the size of the instruction that the bytes start with.
    fn disassemble(&mut self, bytes: Bytes) -> Option<(String, u64)> {
        let (mut exchange, mut size) = (Exchange { bytes, text: String::new() }, 0);
        // SAFETY: the disassembler is comgr's, and has callbacks that take an `Exchange`.
        let status = unsafe { (self.disassemble)(self.disassembler, 0, &mut exchange, &mut size) };
        (status == 0).then_some((exchange.text, size))
    }
}
