//! A model by its name, from a small stand-in for the hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{fs, thread};

use safetensors::Dtype;

use crate::tiny::{Tiny, assert_fails, program, replies};

/// Serves the folder as `tests/tiny`. Gives the server's address, and the requests as they come.
fn serve(folder: PathBuf) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (log, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).remove(0);
            let path = request.split(' ').nth(1).unwrap();
            let name = path.strip_prefix("/tests/tiny/resolve/main/").unwrap_or("none");
            let file = fs::read(folder.join(name));
            let status = if file.is_ok() { "200 OK" } else { "404 Not Found" };
            let (body, commit) = (file.unwrap_or_default(), "1".repeat(40));
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\
                 ETag: \"{name}\"\r\nX-Repo-Commit: {commit}\r\n\r\n",
                body.len()
            );
            let body = if request.starts_with("GET") { &body[..] } else { &[] };
            log.send(request.clone()).unwrap();
            client.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    (format!("http://{address}"), requests)
}

#[test]
fn a_named_model_is_downloaded_once_and_then_needs_no_hub() {
    let (tiny, home) = (Tiny::new(), tempfile::tempdir().unwrap());
    tiny.write_weights(Dtype::BF16, 2);
    let (address, requests) = serve(tiny.folder.path().into());
    let named = |name: &str| {
        let mut chat = program(&["Hello"], 10);
        chat.args(["--model", name]).env("HF_ENDPOINT", &address).env("NO_PROXY", "127.0.0.1");
        chat.env("HF_HUB_CACHE", home.path()).env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        chat
    };
    let wanted = replies(&mut tiny.chat(&["Hello"], 10)).remove(0).tokens;
    assert_eq!(replies(&mut named("tests/tiny"))[0].tokens, wanted);
    assert_eq!(requests.try_iter().filter(|request| request.starts_with("GET")).count(), 6);
    assert_eq!(replies(&mut named("tests/tiny"))[0].tokens, wanted);
    assert_eq!(Vec::from_iter(requests.try_iter()), [""; 0]);
    assert_fails(&mut named("tests/other"), "tests/other: there is no config.json");
}
