//! Trying something in a child process, in case it ends the process that it runs in.
//!
//! Some builds of hipRTC 6.0 and 6.1 abort or exit on every compilation, and nothing else tells them
//! from the builds that work.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

/// A child that hangs is ended by `SIGALRM` after this long.
const PATIENCE_SECONDS: u32 = 60;

/// What the child writes last if it gets to the end. Its exit status may not reach us: the program
/// may ignore `SIGCHLD`, or reap its children itself.
const SURVIVED: &[u8] = b"\0";

/// Runs `body` in a forked child. Gives `None` if it returned, and else what the child printed.
///
/// # Safety
///
/// `body` needs no other thread, and no lock that another thread may hold, apart from the C
/// library's own.
pub(crate) unsafe fn last_words(body: impl FnOnce()) -> io::Result<Option<String>> {
    extern "C" fn leave() {
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) }
    }
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the child runs `body`, for which the caller vouches, and calls to the C library with
    // valid arguments. It never returns, and `leave` keeps the program's exit handlers from running.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            let output = writer.as_raw_fd();
            libc::dup2(output, libc::STDOUT_FILENO);
            libc::dup2(output, libc::STDERR_FILENO);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::signal(libc::SIGALRM, libc::SIG_DFL);
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
            libc::alarm(PATIENCE_SECONDS);
            libc::atexit(leave);
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_ok() {
                libc::write(output, SURVIVED.as_ptr().cast(), SURVIVED.len());
            }
            libc::_exit(0);
        }
        child
    };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(writer);
    let mut printed = Vec::new();
    let read = reader.read_to_end(&mut printed);
    // SAFETY: the process is our child, and the status may be null.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    read?;
    Ok((!printed.ends_with(SURVIVED)).then(|| String::from_utf8_lossy(&printed).trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_ends_early_leaves_its_words_and_this_process_goes_on() {
        let say = || {
            // SAFETY: the size is the text's.
            unsafe { libc::write(libc::STDERR_FILENO, c"no good\n".as_ptr().cast(), 8) };
        };
        let endings: [fn(); 2] = [|| std::process::abort(), || std::process::exit(0)];
        // SAFETY: the bodies call only the C library.
        unsafe {
            assert_eq!(last_words(say).unwrap(), None);
            for end in endings {
                assert_eq!(last_words(|| (say(), end()).0).unwrap().unwrap(), "no good");
            }
        }
    }
}
