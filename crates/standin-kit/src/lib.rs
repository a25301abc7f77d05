#![doc = include_str!("../README.md")]
#![cfg(unix)]

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, io};

/// The file that Cargo builds from `standin-drivers`.
pub const LIBRARY: &str = "libstandin_drivers.so";

/// Whose driver to stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    /// `libcuda` and NVRTC.
    Cuda,
    /// `libamdhip64` and hipRTC.
    Rocm,
}

impl Vendor {
    /// The name of strex's platform.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        }
    }

    /// The driver's file name, as a runtime-only installation has it.
    pub fn driver_file(self) -> &'static str {
        match self {
            Self::Cuda => "libcuda.so.1",
            Self::Rocm => "libamdhip64.so.6",
        }
    }

    /// The file names of its libraries for matrix products and collectives.
    pub fn library_files(self) -> [&'static str; 2] {
        match self {
            Self::Cuda => ["libcublas.so.12", "libnccl.so.2"],
            Self::Rocm => ["librocblas.so.4", "librccl.so.1"],
        }
    }

    fn compiler_file(self) -> &'static str {
        match self {
            Self::Cuda => "libnvrtc.so.12",
            Self::Rocm => "libhiprtc.so.6",
        }
    }
}

/// A set of stand-in libraries: both vendors' drivers, compilers and libraries, unless it is narrowed.
#[derive(Clone, Debug, Hash)]
pub struct Standins {
    library: PathBuf,
    vendors: Vec<Vendor>,
    hidden_symbols: Vec<String>,
    has_compilers: bool,
    has_libraries: bool,
    has_nvrtc_13: bool,
    has_development_names: bool,
    is_old: bool,
}

impl Standins {
    /// The library that Cargo built for the running test, from its dev-dependency `standin-drivers`.
    pub fn built() -> io::Result<Self> {
        let program = env::current_exe()?;
        let mut places =
            program.ancestors().skip(1).take(2).map(|up| up.join("deps").join(LIBRARY));
        let library = places.find(|place| place.exists()).ok_or_else(|| {
            let message =
                format!("{} needs standin-drivers as a dev-dependency", program.display());
            io::Error::new(io::ErrorKind::NotFound, message)
        })?;
        Ok(Self::at(library))
    }

    /// The library at that absolute path. Its folders are made beside it.
    pub fn at(library: impl Into<PathBuf>) -> Self {
        Self {
            library: library.into(),
            vendors: vec![Vendor::Cuda, Vendor::Rocm],
            hidden_symbols: Vec::new(),
            has_compilers: true,
            has_libraries: true,
            has_nvrtc_13: false,
            has_development_names: false,
            is_old: false,
        }
    }

    /// Leaves out the other vendor's libraries.
    #[must_use]
    pub fn only(mut self, vendor: Vendor) -> Self {
        self.vendors = vec![vendor];
        self
    }

    /// Leaves out NVRTC and hipRTC, as on a machine that has only a driver.
    #[must_use]
    pub fn without_compilers(mut self) -> Self {
        self.has_compilers = false;
        self
    }

    /// Leaves out the libraries for matrix products and collectives.
    #[must_use]
    pub fn without_libraries(mut self) -> Self {
        self.has_libraries = false;
        self
    }

    /// Adds NVRTC 13, which has dropped the targets before `sm_75`, beside NVRTC 12.
    #[must_use]
    pub fn with_nvrtc_13(mut self) -> Self {
        self.has_nvrtc_13 = true;
        self
    }

    /// Leaves out an exported function.
    #[must_use]
    pub fn without_symbol(mut self, name: &str) -> Self {
        self.hidden_symbols.push(name.to_owned());
        self
    }

    /// Makes the drivers those of CUDA 11.8 and ROCm 5.
    #[must_use]
    pub fn old(mut self) -> Self {
        self.is_old = true;
        self.without_symbol("hipGetDevicePropertiesR0600")
    }

    /// Adds the names without a version. cudarc tries those first, so without them it would load the
    /// real driver of a machine that has one.
    #[must_use]
    pub fn with_development_names(mut self) -> Self {
        self.has_development_names = true;
        self
    }

    /// Makes the folder of libraries, unless it is there, and gives its path.
    pub fn folder(&self) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let folder = self.home().join(format!("{:016x}", hasher.finish()));
        fs::create_dir_all(&folder)?;
        let library = match self.hidden_symbols.is_empty() {
            true => self.library.clone(),
            false => self.copy_as(&folder, LIBRARY)?,
        };
        if self.has_nvrtc_13 {
            // A link would be the same library to the loader, and it tells its version by its name.
            self.copy_as(&folder, "libnvrtc.so.13")?;
        }
        for &vendor in &self.vendors {
            let is_rocm_5 = self.is_old && vendor == Vendor::Rocm;
            let driver = if is_rocm_5 { "libamdhip64.so.5" } else { vendor.driver_file() };
            for name in
                [driver].into_iter().chain(self.has_compilers.then(|| vendor.compiler_file()))
            {
                link(&library, &folder.join(name))?;
                if self.has_development_names {
                    link(&library, &folder.join(name).with_extension(""))?;
                }
            }
            for name in vendor.library_files().into_iter().filter(|_| self.has_libraries) {
                link(&library, &folder.join(name))?;
            }
        }
        Ok(folder)
    }

    /// The variables under which a process finds these libraries and no real driver, and keeps their
    /// kernels out of the user's cache.
    pub fn env(&self) -> io::Result<Vec<(&'static str, OsString)>> {
        let folder = self.folder()?;
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        let search =
            [folder.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
        let mut variables = vec![
            ("LD_LIBRARY_PATH", env::join_paths(search).map_err(io::Error::other)?),
            ("STREX_DRIVER_PATH", folder.into()),
            ("STREX_CACHE_DIR", self.cache()?.into()),
        ];
        if self.is_old {
            variables.push(("STANDIN_CUDA_VERSION", "11080".into()));
        }
        Ok(variables)
    }

    fn home(&self) -> PathBuf {
        self.library.with_file_name("standins")
    }

    /// A kernel cache for this build of the library, whose images another build may not run.
    fn cache(&self) -> io::Result<PathBuf> {
        let built = self.library.metadata()?.modified()?.duration_since(std::time::UNIX_EPOCH);
        let name = format!("kernels-{}", built.map_err(io::Error::other)?.as_millis());
        Ok(self.home().join(name))
    }

    /// Copies the library into a folder, without the hidden symbols.
    ///
    /// The loader matches a symbol by its name, so one changed letter hides it. A name's first
    /// occurrence in the file is in the table of dynamic symbols.
    fn copy_as(&self, folder: &Path, file: &str) -> io::Result<PathBuf> {
        static COPIES: AtomicUsize = AtomicUsize::new(0);
        let copy = folder.join(file);
        let built = self.library.metadata()?.modified()?;
        if copy.metadata().and_then(|copy| copy.modified()).is_ok_and(|made| made > built) {
            return Ok(copy);
        }
        let mut bytes = fs::read(&self.library)?;
        for name in &self.hidden_symbols {
            let entry = format!("\0{name}\0");
            let found = bytes.windows(entry.len()).position(|window| window == entry.as_bytes());
            let at = found.ok_or_else(|| io::Error::other(format!("the stand-ins lack {name}")))?;
            bytes[at + 1] = b'_';
        }
        let partial =
            folder.join(format!("{}-{}", std::process::id(), COPIES.fetch_add(1, Relaxed)));
        fs::write(&partial, bytes)?;
        fs::rename(&partial, &copy)?;
        Ok(copy)
    }
}

fn link(library: &Path, name: &Path) -> io::Result<()> {
    match symlink(library, name) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
