//! Files that are too large for the host.

use std::io::{self, Read};
use std::process::Command;

use strex_trace::Reader;

/// A file without an end, of pieces that are made from their numbers.
struct Endless(fn(u64) -> Vec<u8>, u64);

impl Read for Endless {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        self.1 += 1;
        io::Write::write(&mut buffer, &self.0(self.1))
    }
}

#[test]
fn a_file_too_large_for_the_host_is_an_error() {
    if std::env::var_os("STREX_TEST_CHILD").is_none() {
        let output = Command::new("sh")
            .args(["-c", r#"ulimit -v 40000 && exec "$0" --exact "$1""#])
            .arg(std::env::current_exe().unwrap())
            .arg(std::thread::current().name().unwrap())
            .envs([("STREX_TEST_CHILD", "1"), ("MALLOC_ARENA_MAX", "1")])
            .output()
            .unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let text = Endless(|id| format!("a {id} 256\n").into(), 0);
    // A list, to which each piece appends a number.
    let pickle = Endless(|_| b"M\x01\x02a".into(), 0);
    let outcomes = [
        Reader::new().read(b"a 0 256\n".chain(io::BufReader::new(text))),
        Reader::new().read(b"\x80\x04]K\x01a".chain(io::BufReader::new(pickle))),
    ];
    for outcome in outcomes {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("out of host memory"), "{error}");
    }
}
