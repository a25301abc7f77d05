//! Handing NCCL's id from the first process to the others, where there is no MPI to do it.
//!
//! Each other process connects to the first, says who it is, and reads the id. No other data ever
//! goes this way.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use strex_device::{Error, ErrorKind, Result};

use crate::{Id, id, timed_out};

/// These start a request and an answer, so that neither side takes another service for strex.
const REQUEST: &[u8; 8] = b"strex id";
const ANSWER: &[u8; 8] = b"id strex";

/// How long one connection may take, so that a silent one holds no other up for long.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);

/// Gives every process the id that the first one has.
pub(super) fn share(
    (host, port): &(String, u16),
    own: Option<Id>,
    (rank, size): (usize, usize),
    timeout: Duration,
) -> Result<Id> {
    let master = (host.trim_matches(['[', ']']), *port);
    if let Some(id) = own {
        let listener = listen(master).map_err(|error| {
            let advice = "check MASTER_ADDR, or choose another port with STREX_RENDEZVOUS_PORT";
            Error::new(ErrorKind::Driver, format!("listening at {host}:{port}: {error}; {advice}"))
        })?;
        return serve(&listener, &id, size, timeout).map(|()| id);
    }
    // The first process may not have started yet, and its name may not be known yet.
    let start = Instant::now();
    loop {
        match fetch(master, rank, size) {
            Ok(id) => return Ok(id),
            Err(error) if start.elapsed() >= timeout => {
                let what = format_args!("rank 0 did not answer at {host}:{port}: {error}");
                return Err(timed_out(timeout, what));
            }
            Err(_) => std::thread::sleep(10 * PAUSE),
        }
    }
}

/// Listens on every interface, since a machine often knows its own name as a loopback address. A job
/// that names loopback itself stays there.
fn listen(master: (&str, u16)) -> io::Result<TcpListener> {
    let mut addresses = Vec::from_iter(master.to_socket_addrs()?);
    if !master.0.eq_ignore_ascii_case("localhost") && master.0.parse::<std::net::IpAddr>().is_err()
    {
        for address in &mut addresses {
            let any = if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            address.set_ip(any);
        }
    }
    let listener = TcpListener::bind(&addresses[..])?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn serve(listener: &TcpListener, id: &Id, size: usize, timeout: Duration) -> Result<()> {
    let (start, mut served) = (Instant::now(), BTreeSet::from([0]));
    while served.len() < size {
        if start.elapsed() >= timeout {
            let rank = (0..size).find(|rank| !served.contains(rank)).unwrap_or(0);
            return Err(timed_out(timeout, format_args!("rank {rank} of {size} has not come")));
        }
        match listener.accept().and_then(|(connection, _)| answer(connection, id, size)) {
            Ok(rank) => _ = served.insert(rank),
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
    Ok(())
}

fn stranger() -> io::Error {
    io::Error::other("another program or another job is at that address")
}

/// Gives the rank that asked.
fn answer(mut connection: TcpStream, id: &Id, size: usize) -> io::Result<usize> {
    connection.set_nonblocking(false)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    let mut request = [[0; 8]; 3];
    connection.read_exact(request.as_flattened_mut())?;
    let [rank, of] = [request[1], request[2]].map(|number| u64::from_le_bytes(number) as usize);
    if request[0] != *REQUEST || of != size || rank >= size {
        return Err(stranger());
    }
    connection.write_all(&[ANSWER, id.as_bytes()].concat()).map(|()| rank)
}

fn fetch(master: (&str, u16), rank: usize, size: usize) -> io::Result<Id> {
    let ask = |address: SocketAddr| {
        let mut connection = TcpStream::connect_timeout(&address, PATIENCE)?;
        // The first process may be waiting for a few silent connections before this one.
        connection.set_read_timeout(Some(5 * PATIENCE))?;
        let [rank, size] = [rank, size].map(|number| (number as u64).to_le_bytes());
        connection.write_all([*REQUEST, rank, size].as_flattened())?;
        let (mut start, mut id) = ([0; 8], [0; id::BYTES]);
        connection.read_exact(&mut start).map_err(|_| stranger())?;
        if start != *ANSWER {
            return Err(stranger());
        }
        connection.read_exact(&mut id).map(|()| Id(id))
    };
    let none = Err(io::Error::other("the name has no address"));
    master.to_socket_addrs()?.fold(none, |outcome, address| outcome.or_else(|_| ask(address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: Id = Id([7; id::BYTES]);

    fn listening() -> (TcpListener, (String, u16)) {
        let listener = listen(("127.0.0.1", 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, ("127.0.0.1".into(), port))
    }

    #[test]
    fn each_rank_gets_the_id_and_another_job_does_not() {
        let ((listener, master), minute) = (listening(), Duration::from_secs(60));
        std::thread::scope(|scope| {
            scope.spawn(|| serve(&listener, &ID, 3, minute).unwrap());
            let refused = share(&master, None, (1, 4), Duration::ZERO).unwrap_err().to_string();
            assert!(refused.contains("another job is at that address"), "{refused}");
            for rank in [2, 2, 1] {
                assert_eq!(share(&master, None, (rank, 3), minute).unwrap(), ID);
            }
        });
    }

    #[test]
    fn a_rank_that_never_comes_and_a_port_that_is_taken_are_named() {
        let (listener, master) = listening();
        let late = serve(&listener, &ID, 2, PAUSE).unwrap_err().to_string();
        assert!(late.contains("rank 1 of 2 has not come"), "{late}");
        let taken = share(&master, Some(ID), (0, 2), PAUSE).unwrap_err().to_string();
        assert!(taken.contains("in use") && taken.contains("STREX_RENDEZVOUS_PORT"), "{taken}");
    }
}
