//! The library that `docs/tutorial.md` builds, with its tests.

#![allow(missing_docs, missing_debug_implementations)]

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));

#[test]
fn the_last_steps_profile_names_the_batch() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, sim) = (folder.path().join("job.json"), strex::sim::Sim::builder().build());
    let options = strex::Options::new().profile(&path);
    sum_batches(&Device::open_with(sim.platform(), 0, options)?, &[[1.0, 2.0]; 50])?;
    assert!(std::fs::read_to_string(path).unwrap().contains(r#""cause":"batch (8 B)""#));
    Ok(())
}
