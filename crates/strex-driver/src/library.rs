//! Finding a vendor's shared library.
//!
//! A library is never unloaded: drivers start threads and register exit handlers.

use std::error::Error as _;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use strex_platform::{Error, ErrorKind, Result};

/// If set, this variable lists the only folders to search, separated as in `PATH`.
const PATH_VARIABLE: &str = "STREX_DRIVER_PATH";

/// A shared library that stays loaded until the process ends.
#[derive(Debug)]
pub struct Library {
    handle: ManuallyDrop<libloading::Library>,
    path: PathBuf,
}

impl Library {
    /// Loads a library that has one of these file names. It prefers one that the process has
    /// already loaded. Otherwise it tries each name on the loader's search path, and then in
    /// `folders`. If `STREX_DRIVER_PATH` is set, only its folders are searched.
    ///
    /// The error is [`ErrorKind::Absent`] if no such file exists, and [`ErrorKind::BrokenDriver`] if
    /// one does but cannot be loaded.
    ///
    /// # Safety
    ///
    /// The initialisers of a library with one of these names are sound to run.
    pub unsafe fn find(files: &[&str], folders: &[PathBuf]) -> Result<Self> {
        let only = std::env::var_os(PATH_VARIABLE).unwrap_or_default();
        let only: Vec<_> = std::env::split_paths(&only).filter(|f| f != Path::new("")).collect();
        if !only.is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { Self::search(files, false, &only, &format!(" ({PATH_VARIABLE})")) };
        }
        // A framework in this process may have brought its own copy, which strex must share.
        if let Some(library) = files.iter().find_map(|file| Self::already_loaded(file)) {
            return Ok(library);
        }
        // SAFETY: the caller's promise.
        unsafe { Self::search(files, true, folders, "") }
    }

    /// Loads the first of the files that is in the folder. Errors are as for [`find`](Self::find).
    ///
    /// # Safety
    ///
    /// As for `find`.
    pub unsafe fn find_in(files: &[&str], folder: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::search(files, false, &[folder.to_owned()], "") }
    }

    unsafe fn search(files: &[&str], loader: bool, folders: &[PathBuf], why: &str) -> Result<Self> {
        let mut broken = None;
        for file in files {
            let in_folders = folders.iter().map(|folder| folder.join(file)).filter(|p| p.exists());
            for path in loader.then(|| PathBuf::from(file)).into_iter().chain(in_folders) {
                // SAFETY: the caller's promise.
                let error = match unsafe { libloading::Library::new(&path) } {
                    Ok(handle) => return Ok(Self::new(handle, path)),
                    Err(error) => error,
                };
                let reason = error.source().unwrap_or(&error).to_string();
                // Tell a missing library from a broken one. glibc's message starts with the bare
                // name if there is no such file. Otherwise it starts with the path that was found,
                // or with a missing dependency. Other C libraries' messages do not show the
                // difference.
                let tells = cfg!(all(target_os = "linux", target_env = "gnu"));
                let found = tells && !reason.starts_with(&format!("{file}:"));
                if found || path != Path::new(file) {
                    broken.get_or_insert(format!("{} cannot be loaded: {reason}", path.display()));
                }
            }
        }
        if let Some(message) = broken {
            return Err(Error::new(ErrorKind::BrokenDriver, message));
        }
        let loader = loader.then(|| "the loader's search path".to_owned());
        let places: Vec<_> =
            loader.into_iter().chain(folders.iter().map(|f| f.display().to_string())).collect();
        let message = format!("found no {} in {}{why}", files.join(" or "), places.join(", "));
        Err(Error::new(ErrorKind::Absent, message))
    }

    #[cfg(target_os = "linux")]
    fn already_loaded(file: &str) -> Option<Self> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: with `RTLD_NOLOAD`, no initialiser runs.
        let handle = unsafe { libloading::os::unix::Library::open(Some(file), flags) }.ok()?;
        Some(Self::new(handle.into(), file.into()))
    }

    #[cfg(not(target_os = "linux"))]
    fn already_loaded(_: &str) -> Option<Self> {
        None
    }

    fn new(handle: libloading::Library, path: PathBuf) -> Self {
        let (handle, path) = with_real_path(handle, path);
        tracing::debug!(?path, "loaded a vendor library");
        Self { handle: ManuallyDrop::new(handle), path }
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds it, where the vendor's other libraries usually are.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A function of the library. A missing one is [`ErrorKind::BrokenDriver`].
    ///
    /// # Safety
    ///
    /// `F` is the type of a pointer to that function.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller gives the type, and the library outlives every copy of the pointer.
        let found = unsafe { self.handle.get::<Option<F>>(name) }.ok().and_then(|symbol| *symbol);
        found.ok_or_else(|| {
            let message = format!("{} lacks the symbol {name}", self.path.display());
            Error::new(ErrorKind::BrokenDriver, message)
        })
    }
}

/// Asks the loader where it found a library that was given by its bare name.
#[cfg(target_os = "linux")]
fn with_real_path(handle: libloading::Library, _: PathBuf) -> (libloading::Library, PathBuf) {
    use std::ffi::{CStr, OsStr, c_char};
    use std::os::unix::ffi::OsStrExt;

    use libloading::os::unix::Library;

    /// The public start of `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        _base: usize,
        name: *const c_char,
    }

    let raw = Library::from(handle).into_raw();
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is live, this request stores one pointer, and the loader keeps the map and
    // its name for as long as the library. The handle then goes back to its one owner.
    unsafe {
        let known = libc::dlinfo(raw, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        let name = if known { CStr::from_ptr((*map).name) } else { c"" };
        (Library::from_raw(raw).into(), OsStr::from_bytes(name.to_bytes()).into())
    }
}

#[cfg(not(target_os = "linux"))]
fn with_real_path(handle: libloading::Library, path: PathBuf) -> (libloading::Library, PathBuf) {
    (handle, path)
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    fn search(files: &[&str], folders: &[PathBuf]) -> Result<Library> {
        // SAFETY: the tests name only the C library and files that cannot load.
        unsafe { Library::search(files, true, folders, "") }
    }

    #[test]
    fn an_absent_library_is_reported_with_every_name_and_place() {
        let error = search(&["libnone.so.1", "libnone.so"], &["/nowhere".into()]).unwrap_err();
        assert_eq!(
            format!("{error:?}"),
            "Absent: found no libnone.so.1 or libnone.so in the loader's search path, /nowhere"
        );
    }

    #[test]
    fn a_file_that_cannot_load_is_broken_unless_a_later_one_can() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("libbad.so"), "not a library").unwrap();
        let folders = [folder.path().to_owned()];
        let error = search(&["libbad.so"], &folders).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BrokenDriver);
        assert!(error.to_string().contains("libbad.so cannot be loaded"), "{error}");
        assert!(search(&["libbad.so", "libc.so.6"], &folders).is_ok());
    }

    #[test]
    fn a_table_names_its_missing_symbol_and_passes_on_any_status() {
        crate::symbols! {
            struct Table(Names) { fn absolute(value: i32); }
        }
        let library = Library::already_loaded("libc.so.6").unwrap();
        assert!(library.folder().join("libc.so.6").is_absolute());
        // SAFETY: `abs` has that signature, and takes these numbers.
        unsafe {
            let error = Table::load(&library, &Names { absolute: "no_such" }).unwrap_err();
            assert!(error.to_string().ends_with("libc.so.6 lacks the symbol no_such"), "{error}");
            let table = Table::load(&library, &Names { absolute: "abs" }).unwrap();
            assert_eq!(table.absolute(0), Ok(()));
            assert_eq!(table.absolute(-12345), Err(crate::Failure { call: "abs", status: 12345 }));
        }
    }
}
