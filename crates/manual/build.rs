//! Joins the tutorial's blocks of Rust into one file, as its reader does.

use std::path::Path;
use std::{env, fs, io};

const PAGE: &str = "../../docs/tutorial.md";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE)?;
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("rust"));
    let folder = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&folder).join("tutorial.rs"), String::from_iter(blocks))
}
