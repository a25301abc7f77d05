//! The C symbols that releases have exported. TensorFlow sets their signatures.

#![cfg(all(target_os = "linux", feature = "example-kernel"))]

use libloading::Library;

#[test]
fn the_library_exports_the_entry_points_of_a_plugin() {
    // Cargo builds the library beside this test.
    let path = std::env::current_exe().unwrap().with_file_name("libstrex_tf.so");
    // SAFETY: the library is this crate, which runs nothing when it is loaded.
    let library = unsafe { Library::new(path) }.unwrap();
    for name in ["SE_InitPlugin", "TF_InitKernel"] {
        // SAFETY: any symbol is an address, and this one is not used.
        unsafe { library.get::<*const ()>(name) }.expect(name);
    }
}
