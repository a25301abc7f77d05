//! Each mistake is an error that names its cause, and none is a hang.

use std::time::Duration;

use strex::ErrorKind::{Aborted, InvalidArgument, Unsupported};
use strex::sim::{Call, Schedule};
use strex::{Buffer, Result};
use strex_collective::Reduction::{Max, Sum};
use strex_collective::{Collective, Id, Job, group};

use crate::{assert_fails, cards, machine, simulated, the_cpu};

const SHORT: Duration = Duration::from_millis(20);

type Make = fn(&mut Buffer<f32>) -> Collective<'_>;

const SUM: Make = |x| Collective::all_reduce_in_place(x, Sum);

/// Has two ranks, each on its own thread, queue a collective on four floats.
fn on_two_threads(makes: [Make; 2]) -> [Result<()>; 2] {
    let (sim, ranks) = simulated(2);
    let outcomes = std::thread::scope(|scope| {
        let threads = [0, 1].map(|index| {
            let (rank, stream) = (&ranks[index], ranks[index].device().stream());
            scope.spawn(move || rank.queue(&stream, makes[index](&mut stream.zeros(4)?)))
        });
        threads.map(|thread| thread.join().unwrap())
    });
    sim.assert_clean();
    outcomes
}

#[test]
fn ranks_that_disagree_both_get_an_error_that_names_both_calls() {
    let others: [(Make, &str); 4] = [
        (|x| Collective::all_reduce_in_place(x, Max), "all_reduce(4 × f32, Max)"),
        (
            |x| Collective::all_reduce_in_place(x.view_mut(1..).unwrap(), Sum),
            "all_reduce(3 × f32, Sum)",
        ),
        (
            |x| Collective::all_reduce_in_place(x.shared_mut().cast::<i32>().unwrap(), Sum),
            "all_reduce(4 × i32, Sum)",
        ),
        (|x| Collective::broadcast(x, 0), "broadcast(4 × f32, from rank 0)"),
    ];
    for (other, name) in others {
        let names = ["rank 0 calls all_reduce(4 × f32, Sum)", &format!("rank 1 calls {name}")];
        on_two_threads([SUM, other])
            .into_iter()
            .for_each(|it| assert_fails(it, InvalidArgument, &names));
    }
    let short: Make = |x| Collective::receive(x.view_mut(2..).unwrap(), 0);
    for outcome in on_two_threads([|x| Collective::send(&*x, 1), short]) {
        assert_fails(
            outcome,
            InvalidArgument,
            &["send(4 × f32, to rank 1)", "receive(2 × f32, from rank 0)"],
        );
    }
}

#[test]
fn ranks_that_wait_for_each_other_are_told_so_at_once() {
    let to_first: Make = |x| Collective::send(&*x, 0);
    let others: [(Make, &str); 2] = [(SUM, "all_reduce"), (|x| Collective::send(&*x, 1), "send")];
    for (other, name) in others {
        let phrases = ["wait for ever", &format!("rank 0 waits in {name}"), "rank 1 waits in send"];
        for outcome in on_two_threads([other, to_first]) {
            assert_fails(outcome, InvalidArgument, &phrases);
        }
    }
    let (_, ranks) = simulated(1);
    let stream = ranks[0].device().stream();
    let alone = ranks[0].queue(&stream, to_first(&mut stream.zeros(4).unwrap()));
    assert_fails(alone, InvalidArgument, &["wait for ever", "`group`"]);
}

#[test]
fn a_rank_that_never_calls_is_a_timeout_that_ends_every_rank() -> Result<()> {
    let ranks = Job::alone().with_timeout(SHORT).join_all(&cards(&machine(2, Schedule::Late)))?;
    for rank in &ranks {
        let stream = rank.device().stream();
        let outcome = rank.queue(&stream, SUM(&mut stream.zeros(4)?));
        assert_fails(
            outcome,
            Aborted,
            &["after 20ms", "rank 0 waits in all_reduce", "for rank 1", "`group`"],
        );
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_rank_that_is_dropped_ends_the_wait_for_it() -> Result<()> {
    let (_, mut ranks) = simulated(2);
    let (second, stream) = (ranks.pop(), ranks[0].device().stream());
    let dropping = std::thread::spawn(move || drop(second));
    let outcome = ranks[0].queue(&stream, SUM(&mut stream.zeros(4)?));
    assert_fails(outcome, Aborted, &["for rank 1, whose communicator was dropped"]);
    dropping.join().unwrap();
    Ok(())
}

#[test]
fn a_call_that_is_wrong_in_itself_queues_nothing_and_the_ranks_go_on() -> Result<()> {
    let (sim, ranks) = simulated(2);
    let (rank, stream, far) = (&ranks[0], ranks[0].device().stream(), ranks[1].device().stream());
    let (mut x, mut y, mut there) =
        (stream.zeros::<f32>(4)?, stream.zeros::<f32>(4)?, far.zeros(4)?);
    let (other, part) = (rank.device().new_stream()?, |range| x.shared_mut().view_mut(range));
    sim.clear_calls();
    for (collective, cause) in [
        (Collective::all_reduce(part(0..3)?, &y, Sum), "the input has 4 elements, not 3"),
        (
            Collective::all_gather(part(0..4)?, &y),
            "output has 4 elements, not 4 for each of 2 ranks",
        ),
        (Collective::reduce_scatter(part(0..1)?, &y, Sum), "input has 4 elements, not 1 for each"),
        (Collective::broadcast(part(0..4)?, 2), "on rank 0: there is no rank 2: the last is 1"),
        (Collective::send(&y, usize::MAX), "there is no rank"),
        (Collective::all_reduce(part(0..2)?, x.view(1..3)?, Sum), "overlaps"),
        (Collective::all_gather(part(0..4)?, x.view(2..)?), "overlaps"),
        (Collective::reduce_scatter(part(0..2)?, &x, Sum), "overlaps"),
        (Collective::send(&there, 1), "copy it first"),
    ] {
        assert_fails(rank.queue(&stream, collective), InvalidArgument, &[cause]);
    }
    assert_fails(rank.queue(&far, SUM(&mut there)), InvalidArgument, &["but the rank is on"]);
    let racing = [Collective::send(&x, 1), Collective::receive(part(3..4)?, 1)];
    assert_fails(group(racing.map(|call| (rank, &stream, call))), InvalidArgument, &["overlaps"]);
    let split = group([(rank, &stream, SUM(&mut x)), (rank, &other, SUM(&mut y))]);
    assert_fails(split, InvalidArgument, &["rank 0 has two streams"]);
    assert_eq!(sim.count(Call::Copy) + sim.count(Call::Launch), 0);

    let in_scope = stream.raw((), |_, ()| rank.queue(&stream, SUM(&mut x)))?;
    assert_fails(in_scope, InvalidArgument, &["inside `Stream::raw`"]);
    assert_fails(stream.capture(|| rank.queue(&stream, SUM(&mut x))), Unsupported, &["captured"]);
    group([(rank, &stream, SUM(&mut x)), (&ranks[1], &far, SUM(&mut there))])
}

#[test]
fn a_join_that_cannot_work_says_why() -> Result<()> {
    let (cpu, card) = (the_cpu(), cards(&machine(1, Schedule::Late)).remove(0));
    let member =
        |rank, size| Result::Ok(Job::with_id(Id::new(&cpu)?, rank, size).with_timeout(SHORT));
    assert_fails(member(0, 2)?.join(&cpu), Aborted, &["member 0 of 2", "rank 1 has not joined"]);
    assert_fails(member(2, 2)?.join(&cpu), InvalidArgument, &["less than the number of members"]);
    assert_fails(member(0, usize::MAX)?.join(&cpu), InvalidArgument, &["more ranks"]);
    assert_fails(Job::alone().join_all(&[]), InvalidArgument, &["no device"]);
    assert_fails(
        Job::alone().join_all(&[cpu.clone(), card]),
        InvalidArgument,
        &["different platforms"],
    );
    assert_fails(Id::from_bytes(&[0; 5]), InvalidArgument, &["128 bytes, not 5"]);
    let foreign = Job::with_id(Id::from_bytes(&[1; 128])?, 0, 2);
    assert_fails(foreign.join(&cpu), Unsupported, &["only MPI joins processes"]);

    let id = Id::new(&cpu)?;
    let _first = Job::with_id(id.clone(), 0, 1).join(&cpu)?;
    assert_fails(Job::with_id(id.clone(), 0, 1).join(&cpu), InvalidArgument, &["already joined"]);
    assert_fails(Job::with_id(id, 1, 2).join(&cpu), InvalidArgument, &["there are 1, not 2"]);
    Ok(())
}
