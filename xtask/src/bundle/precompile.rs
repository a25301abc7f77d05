//! `precompile FOLDER TARGET,… SOURCE…`: stores each source's image for each target, for
//! `STREX_PRECOMPILED_DIR`. It uses the compilers that the environment gives the backends.

use std::path::Path;

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [folder, targets, sources @ ..] = &arguments[..] else {
        bail!("usage: precompile FOLDER TARGET,… SOURCE…");
    };
    for path in sources.iter().map(Path::new) {
        let source = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        for target in targets.to_string_lossy().split(',') {
            let compile =
                if target.starts_with("gfx") { strex_rocm::compile } else { strex_cuda::compile };
            let image = compile(&source, &[], target);
            let image =
                image.with_context(|| format!("compiling {} for {target}", path.display()))?;
            strex_compile::precompiled::store(Path::new(folder), &source, &[], target, &image)?;
        }
    }
    Ok(())
}
