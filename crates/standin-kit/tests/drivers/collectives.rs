//! Collectives over the stand-in for NCCL and RCCL.

use std::ffi::c_int;
use std::time::Duration;

use strex::collective::{Collective, Communicator, Id, Job, Reduction, group};
use strex::{Device, ErrorKind, Stream};

use crate::Case;
use crate::case::assert_has;

#[path = "../../../strex-collective/tests/it/random.rs"]
mod random;

for_each_vendor! {
    one_thread_drives_three_cards_whose_memory_is_in_pages,
    threads_join_with_an_id_and_open_their_pages_to_each_other,
    a_missing_library_says_what_to_install_and_skips_its_checks,
    an_old_library_is_refused,
    two_ranks_on_one_card_are_refused,
    a_rank_that_never_joins_is_a_timeout_and_the_device_goes_on,
    a_collective_that_hangs_ends_in_an_error_and_not_in_wrong_data,
    a_replay_that_hangs_ends_in_an_error_too,
    an_error_in_the_background_reaches_a_waiting_thread,
    a_graph_keeps_its_communicator,
    two_streams_of_a_group_cannot_share_a_buffer_or_a_capture,
    torchruns_variables_hand_the_first_ranks_id_to_the_second,
}

const SHORT: Duration = Duration::from_millis(200);

fn cards(count: usize) -> Vec<Device> {
    (0..count).map(|index| strex::open(index).unwrap()).collect()
}

fn lone_rank(timeout: Duration) -> (Communicator, Stream) {
    let device = strex::open(0).unwrap();
    (Job::alone().with_timeout(timeout).join(&device).unwrap(), device.new_stream().unwrap())
}

/// One of the stand-in's own functions.
fn control<F: Copy>(case: &Case, name: &str) -> F {
    // SAFETY: strex has loaded the library and keeps it, and the callers give the functions' types.
    unsafe { *libloading::Library::new(case.vendor.driver_file()).unwrap().get::<F>(name).unwrap() }
}

/// Stalls a stream until its communicator is aborted, as a dead neighbour would.
fn stall(case: &Case, stream: &Stream) {
    let hold = control::<extern "C" fn(c_int, usize) -> c_int>(case, "standinHold");
    assert_eq!(hold(case.pick(0, 1), stream.handle().0), 0);
}

fn count(case: &Case, call: &str) -> usize {
    case.calls().iter().filter(|line| line.starts_with(call)).count()
}

fn one_thread_drives_three_cards_whose_memory_is_in_pages(mut case: Case) {
    case.cards("*3").env("STREX_MEMORY_KIND", "pages").logged();
    case.child(|| random::compare_each(&Job::alone().join_all(&cards(3)).unwrap(), 0..60))
        .is_clean();
    assert_eq!((count(&case, "ncclCommDestroy"), count(&case, "ncclCommAbort")), (3, 0));
}

fn threads_join_with_an_id_and_open_their_pages_to_each_other(mut case: Case) {
    case.cards("*2").env("STREX_MEMORY_KIND", "pages");
    case.child(|| {
        let (cards, id) = (cards(2), Id::new(&strex::open(0).unwrap()).unwrap());
        std::thread::scope(|scope| {
            for (rank, card) in cards.iter().enumerate() {
                let job = Job::with_id(id.clone(), rank, 2);
                scope.spawn(move || random::compare_each(&[job.join(card).unwrap()], 60..100));
            }
        });
    })
    .is_clean();
}

fn a_missing_library_says_what_to_install_and_skips_its_checks(mut case: Case) {
    let advice = case.pick(["libnccl.so.2", "install NCCL"], ["librccl.so.1", "`rccl`"]);
    case.standins(|standins| standins.without_libraries());
    case.child(|| {
        let error = Job::alone().join_all(&cards(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Absent);
        assert_has(error, &advice);
    })
    .is_clean();
    let checked = case.strex(&["check", "collective/one-rank"]);
    assert_has(&checked.succeeds().stdout, &["skipped collective/one-rank", advice[1]]);
}

fn an_old_library_is_refused(mut case: Case) {
    case.env("STANDIN_NCCL_VERSION", "21304");
    case.child(|| assert_has(Job::alone().join_all(&cards(1)).unwrap_err(), &["too old", "21304"]))
        .is_clean();
}

fn two_ranks_on_one_card_are_refused(case: Case) {
    case.child(|| {
        let error = Job::alone().join_all(&[cards(1), cards(1)].concat()).unwrap_err();
        assert_has(error, &["cannot share a card"]);
    })
    .is_clean();
}

fn a_rank_that_never_joins_is_a_timeout_and_the_device_goes_on(mut case: Case) {
    case.env("STREX_COLLECTIVE_TIMEOUT", " 0.05 ").logged();
    case.child(|| {
        let device = strex::open(0).unwrap();
        let error = Job::with_id(Id::new(&device).unwrap(), 0, 2).join(&device).unwrap_err();
        assert_has(format!("{error:?}"), &["Aborted", "after 50ms", "has not joined"]);
        crate::saxpy(&device);
    })
    .is_clean();
    assert_eq!(count(&case, "ncclCommAbort"), 1);
}

fn a_collective_that_hangs_ends_in_an_error_and_not_in_wrong_data(case: Case) {
    case.child(|| {
        let (rank, stream) = lone_rank(SHORT);
        let (x, mut y) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<f32>(4).unwrap());
        stall(&case, &stream);
        rank.queue(&stream, Collective::all_reduce(&mut y, &x, Reduction::Sum)).unwrap();
        let error = rank.device().stream().download(&y).unwrap_err();
        assert_has(format!("{error:?}"), &["Aborted", "rank 0 has stopped", "after 200ms"]);
        assert_eq!(stream.alloc::<u8>(1).unwrap_err().to_string(), error.to_string());
    })
    .is_clean();
}

fn a_replay_that_hangs_ends_in_an_error_too(case: Case) {
    case.child(|| {
        let (rank, stream) = lone_rank(SHORT);
        let (x, mut y) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<f32>(4).unwrap());
        let mut sum = || rank.queue(&stream, Collective::all_reduce(&mut y, &x, Reduction::Sum));
        let (graph, ()) = stream.capture(&mut sum).unwrap();
        // The stand-in lets go of the stream of the last call.
        sum().unwrap();
        stream.synchronize().unwrap();
        stall(&case, &stream);
        stream.replay(&graph).unwrap();
        assert_has(stream.synchronize().unwrap_err(), &["a collective has not ended"]);
    })
    .is_clean();
}

fn an_error_in_the_background_reaches_a_waiting_thread(case: Case) {
    case.child(|| {
        let (rank, stream) = lone_rank(Duration::MAX);
        let mut x = stream.zeros::<f32>(4).unwrap();
        stall(&case, &stream);
        rank.queue(&stream, Collective::broadcast(&mut x, 0)).unwrap();
        let fail = control::<extern "C" fn(*const u8, c_int) -> c_int>(&case, "standinFail");
        assert_eq!(fail(c"ncclCommGetAsyncError".as_ptr().cast(), 6), 0);
        assert_has(stream.synchronize().unwrap_err(), &["another rank has died"]);
    })
    .is_clean();
}

fn a_graph_keeps_its_communicator(mut case: Case) {
    case.logged();
    case.child(|| {
        let (rank, stream) = lone_rank(Duration::MAX);
        let mut x = stream.zeros::<f32>(4).unwrap();
        let (graph, ()) =
            stream.capture(|| rank.queue(&stream, Collective::broadcast(&mut x, 0))).unwrap();
        drop(rank);
        assert_eq!(count(&case, "ncclCommDestroy"), 0);
        drop(graph);
        assert_eq!(count(&case, "ncclCommDestroy"), 1);
    })
    .is_clean();
}

fn two_streams_of_a_group_cannot_share_a_buffer_or_a_capture(case: Case) {
    case.child(|| {
        let members = [lone_rank(Duration::MAX), lone_rank(Duration::MAX)];
        let [x, y, z] = [1u8, 2, 3].map(|value| members[0].1.upload(&[value]).unwrap());
        let copy = |inputs: [&strex::Buffer<u8>; 2]| {
            let parts = members.iter().zip([&x, &y]).zip(inputs);
            group(parts.map(|(((rank, stream), output), input)| {
                (rank, stream, Collective::all_gather(output.shared_mut(), input))
            }))
        };
        assert_has(copy([&z, &z]).unwrap_err(), &["use the same buffer"]);
        assert_has(members[1].1.capture(|| copy([&z, &y])).unwrap_err(), &["another stream too"]);
        copy([&z, &y]).unwrap();
        assert_eq!(members[1].1.download(&x).unwrap(), [3]);
    })
    .is_clean();
}

/// The stand-in joins no two processes, so each rank goes only as far as its call to NCCL.
fn torchruns_variables_hand_the_first_ranks_id_to_the_second(case: Case) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let id_of = |rank: usize| {
        let mut case = case.again();
        case.env("RANK", rank.to_string()).env("WORLD_SIZE", "2").env("MASTER_ADDR", "127.0.0.1");
        case.env("MASTER_PORT", (port - 1).to_string()).logged();
        // A call that fails is logged with its arguments too.
        case.env("STANDIN_FAIL", "ncclCommInitRankConfig=2");
        case.child(|| {
            let error = Job::from_env().unwrap().join_all(&cards(1)).unwrap_err();
            assert_has(error, &["of 2", "ncclCommInitRankConfig failed"]);
        })
        .is_clean();
        let call = case.calls().into_iter().find(|call| call.starts_with("ncclCommInit")).unwrap();
        assert_has(&call, &["size=2", &format!("rank={rank}")]);
        call.split(' ').find(|word| word.starts_with("id=")).unwrap().to_owned()
    };
    // A child is one rank, and runs the first body that it reaches.
    let is_child = std::env::var_os("STANDIN_FAIL").is_some();
    std::thread::scope(|scope| {
        let second = (!is_child).then(|| scope.spawn(|| id_of(1)));
        assert_eq!(id_of(0), second.unwrap().join().unwrap());
    });
}
