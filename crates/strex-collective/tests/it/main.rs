//! Ranks in one process, on the simulator and the CPU. `libraries.rs` has the tests of MPI, and
//! `standin-kit` has those of NCCL.

mod mistakes;
mod random;

use std::time::Duration;

use strex::sim::{Card, Schedule, Sim};
use strex::{Device, ErrorKind, Result};
use strex_collective::{Collective, Communicator, Id, Job, Reduction, group};

fn cards(sim: &Sim) -> Vec<Device> {
    let open = |ordinal| Device::open(sim.platform(), ordinal).unwrap();
    (0..sim.platform().device_count().unwrap()).map(open).collect()
}

fn machine(count: usize, schedule: Schedule) -> Sim {
    (0..count).fold(Sim::builder(), |sim, _| sim.card(Card::h100())).schedule(schedule).build()
}

fn simulated(count: usize) -> (Sim, Vec<Communicator>) {
    let sim = machine(count, Schedule::Late);
    let ranks = Job::alone().with_timeout(Duration::from_secs(60)).join_all(&cards(&sim)).unwrap();
    (sim, ranks)
}

fn the_cpu() -> Device {
    Device::open(strex::host::new_platform(), 0).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    let has_all = phrases.iter().all(|phrase| error.to_string().contains(phrase));
    assert!(error.kind() == kind && has_all, "{error:?}");
}

#[test]
fn random_groups_match_the_reference_when_one_thread_drives_every_card() {
    for (count, schedule) in
        (1..).zip([Schedule::Eager, Schedule::Late, Schedule::Random, Schedule::Late])
    {
        let sim = machine(count, schedule);
        let first = 100 * count as u64;
        random::compare_each(&Job::alone().join_all(&cards(&sim)).unwrap(), first..first + 90);
        sim.assert_clean();
    }
}

#[test]
fn cards_with_no_link_exchange_through_the_host() {
    let sim = Sim::builder().card(Card::h100()).card(Card::rx7900xtx()).build();
    random::compare_each(&Job::alone().join_all(&cards(&sim)).unwrap(), 0..30);
    sim.assert_clean();
}

#[test]
fn random_groups_match_the_reference_when_threads_join_with_an_id() {
    let sim = machine(4, Schedule::Random);
    // Two threads with two simulated cards each, and three threads that share the CPU.
    for (devices, each) in [(cards(&sim), 2), (vec![the_cpu(); 3], 1)] {
        let (bytes, size) =
            (Id::new(&devices[0]).unwrap().as_bytes().to_vec(), devices.len() / each);
        std::thread::scope(|scope| {
            for (member, devices) in devices.chunks(each).enumerate() {
                let job = Job::with_id(Id::from_bytes(&bytes).unwrap(), member, size);
                scope.spawn(move || {
                    let ranks = job.join_all(devices).unwrap();
                    assert_eq!((ranks[0].rank(), ranks[0].size()), (member * each, size * each));
                    random::compare_each(&ranks, 0..60);
                });
            }
        });
    }
    sim.assert_clean();
}

#[test]
fn messages_arrive_in_order_and_need_no_third_rank() -> Result<()> {
    let (_, ranks) = simulated(3);
    let (from, to) = (ranks[2].device().stream(), ranks[0].device().stream());
    let (x, mut y) = (from.upload(&[1, 2, 3])?, to.zeros::<i32>(1)?);
    let mut z = to.zeros::<i32>(2)?;
    group([
        (&ranks[0], &to, Collective::receive(&mut y, 2)),
        (&ranks[0], &to, Collective::receive(&mut z, 2)),
        (&ranks[2], &from, Collective::send(x.view(2..)?, 0)),
        (&ranks[2], &from, Collective::send(x.view(..2)?, 0)),
    ])?;
    assert_eq!((to.download(&y)?, to.download(&z)?), (vec![3], vec![1, 2]));
    Ok(())
}

#[test]
fn integers_wrap_round_and_nothing_is_left_behind() -> Result<()> {
    let (sim, ranks) = simulated(2);
    {
        let streams = [0, 1].map(|rank| ranks[rank].device().stream());
        let x = [streams[0].upload(&[200u8])?, streams[1].upload(&[100u8])?];
        let sum = |i: usize| Collective::all_reduce(x[i].shared_mut(), &x[i], Reduction::Sum);
        group((0..2).map(|i| (&ranks[i], &streams[i], sum(i))))?;
        assert_eq!(streams[0].download(&x[0])?, [44]);
    }
    drop(ranks);
    assert!(sim.resources().is_empty(), "{:?}", sim.resources());
    Ok(())
}

#[test]
fn the_race_detector_sees_a_collective() -> Result<()> {
    let sim = Sim::builder().schedule(Schedule::Late).poison_on_violation(false).build();
    let rank = Job::alone().join(&cards(&sim)[0])?;
    let (main, other) = (rank.device().stream(), rank.device().new_stream()?);
    let mut x = main.zeros::<f32>(4)?;
    sim.drop_wait(0);
    rank.queue(&other, Collective::all_reduce_in_place(&mut x, Reduction::Sum))?;
    assert!(sim.violations()[0].to_string().contains("race"));
    Ok(())
}
