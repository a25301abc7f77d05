//! The lock file, in a folder that other users can write.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::rig::{LOCK_FILE, Rig, succeed};

#[test]
fn the_file_is_made_for_every_user_whatever_the_umask() {
    let rig = Rig::new("h100");
    let script = r#"umask 077; "$STREX" run --lock-dir "$STREX_LOCK_DIR/a/b" -- true"#;
    succeed(&mut rig.shell("--gpus 0", script));
    let folder = rig.folder().join("a/b");
    assert_eq!(fs::metadata(folder.join(LOCK_FILE)).unwrap().permissions().mode() & 0o777, 0o666);
    assert_eq!(folder.read_dir().unwrap().count(), 1);
}

#[test]
fn a_nested_runner_finds_the_same_file_from_another_folder() {
    let rig = Rig::new("h100");
    let script = r#"cd /; "$STREX" run --memory 3GiB -- true 2>&1; true"#;
    let message = succeed(rig.shell("--lock-dir locks", script).current_dir(rig.folder()));
    assert!(message.contains("the enclosing slot"), "{message}");
}

#[test]
fn a_link_to_another_file_is_refused_and_that_file_is_unharmed() {
    for cause in ["it is a symbolic link", "another program has written to it"] {
        let rig = Rig::new("h100");
        let (thesis, link) = (rig.folder().join("thesis"), rig.folder().join(LOCK_FILE));
        let text = "words ".repeat(1000);
        fs::write(&thesis, &text).unwrap();
        let make = if cause.contains("symbolic") { symlink } else { fs::hard_link };
        make(&thesis, &link).unwrap();

        let (status, message) = rig.refusal("");
        assert_eq!(status, 2);
        assert!(message.contains(&format!("{}: {cause}", link.display())), "{message}");
        assert_eq!(fs::read_to_string(&thesis).unwrap(), text);
    }
}

#[test]
fn records_that_nobody_holds_are_ignored_and_reused() {
    let rig = Rig::new("h100");
    rig.report("");
    let path = rig.folder().join(LOCK_FILE);
    let mut bytes = fs::read(&path).unwrap();
    bytes.resize(8192, 0);
    fastrand::Rng::with_seed(7).fill(&mut bytes[16..]);
    fs::write(&path, bytes).unwrap();

    let _job = rig.hold("");
    rig.assert_full("--tests-per-gpu 1");
    assert_eq!(fs::metadata(path).unwrap().len(), 8192);
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let rig = Rig::new("h100");
    let file = rig.folder().join("file");
    fs::write(&file, "").unwrap();
    let output = rig.shell("", "").env("STREX_LOCK_DIR", &file).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(message.contains(file.to_str().unwrap()) && message.contains("STREX_LOCK_DIR"));
}
