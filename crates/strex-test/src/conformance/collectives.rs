//! Collectives, with one rank and with one on each of two cards.

use std::time::Duration;

use strex::blas::{bf16, f16};
use strex::collective::{Collective, Communicator, Element, Job, Reduction, group};
use strex::{Buffer, Device, MemoryKind, Stream};
use strex_platform::process;

use super::rig::{Check, Checked, LEN, Rig, fail, invalid, optional, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("collective/one-rank", one_rank),
    ("collective/in-a-capture", in_a_capture),
    ("collective/each-kind-between-cards", each_kind),
    ("collective/reductions-between-cards", reductions),
    ("collective/pages-between-cards", in_pages),
    ("collective/threads-between-cards", threads),
    ("collective/disagreement-between-cards", disagreement),
];

/// Less than a check's usual time limit, so that the library's error is the one that is reported.
const TIMEOUT: Duration = Duration::from_secs(100);

/// A rank, with a stream that is not its device's main one.
struct Member {
    rank: Communicator,
    stream: Stream,
}

fn join(rig: &Rig, devices: &[Device]) -> Checked<Vec<Member>> {
    let ranks = rig.library(|| Job::alone().with_timeout(TIMEOUT).join_all(devices))?;
    let member = |rank: Communicator| Ok(Member { stream: rank.device().new_stream()?, rank });
    ranks.into_iter().map(member).collect()
}

fn pair(rig: &Rig) -> Checked<Vec<Member>> {
    join(rig, &[rig.device.clone(), rig.open_peer()?])
}

/// Has each rank queue a collective on an output of `len` and its own input, and gives the outputs.
///
/// The buffers come from the device's main stream, and go back to it.
fn run<T: Element>(
    members: &[Member],
    (inputs, len): (&[Vec<T>], usize),
    collective: impl for<'a> Fn(usize, &'a mut Buffer<T>, &'a Buffer<T>) -> Vec<Collective<'a>>,
) -> Checked<Vec<Vec<T>>> {
    let main = |member: &Member| member.rank.device().stream();
    let mut buffers = Vec::new();
    for (member, input) in members.iter().zip(inputs) {
        buffers.push((main(member).zeros(len)?, main(member).upload(input)?));
    }
    group(members.iter().zip(&mut buffers).flat_map(
        |(Member { rank, stream }, (output, input))| {
            collective(rank.rank(), output, input).into_iter().map(move |call| (rank, stream, call))
        },
    ))?;
    members
        .iter()
        .zip(buffers)
        .map(|(member, (output, _))| Ok(main(member).download(&output)?))
        .collect()
}

fn one_rank(rig: &Rig) -> Checked {
    let (members, input) = (join(rig, std::slice::from_ref(&rig.device))?, [ramp(1)]);
    let reduced =
        run(&members, (&input, LEN), |_, y, x| vec![Collective::all_reduce(y, x, Reduction::Max)]);
    same("an all-reduce of one rank", &reduced?[0], &input[0])?;
    let sent = run(&members, (&input, LEN), |_, y, x| {
        vec![Collective::send(x, 0), Collective::receive(y, 0)]
    });
    same("a message from a rank to itself", &sent?[0], &input[0])
}

fn in_a_capture(rig: &Rig) -> Checked {
    let Member { rank, stream } = join(rig, std::slice::from_ref(&rig.device))?.remove(0);
    let (mut x, mut y) = (stream.zeros::<u32>(LEN)?, stream.zeros::<u32>(LEN)?);
    let sum = || rank.queue(&stream, Collective::all_reduce(&mut y, &x, Reduction::Sum));
    let (graph, ()) = optional(stream.capture(sum))?;
    drop(rank);
    for first in [1, 2] {
        stream.upload_into(&mut x, &ramp(first))?;
        stream.replay(&graph)?;
        same("a replayed all-reduce", &stream.download(&y)?, &ramp(first))?;
    }
    Ok(())
}

fn each_kind(rig: &Rig) -> Checked {
    let (members, inputs) = (pair(rig)?, [vec![1u32, 2], vec![30, 40]]);
    let scattered = run(&members, (&inputs, 1), |_, y, x| {
        vec![Collective::reduce_scatter(y, x, Reduction::Sum)]
    });
    same("a reduce-scatter", &scattered?.concat(), &[31, 42])?;
    let gathered = run(&members, (&inputs, 4), |_, y, x| vec![Collective::all_gather(y, x)]);
    same("an all-gather", &gathered?.concat(), &[1, 2, 30, 40].repeat(2))?;
    let broadcast = run(&members, (&inputs, 2), |rank, y, x| {
        vec![Collective::broadcast(if rank == 1 { x.shared_mut() } else { y.into() }, 1)]
    });
    same("a broadcast", &broadcast?[0], &[30, 40])?;
    let swapped = run(&members, (&inputs, 2), |rank, y, x| {
        vec![Collective::send(x, 1 - rank), Collective::receive(y, 1 - rank)]
    });
    same("an exchange of messages", &swapped?.concat(), &[30, 40, 1, 2])
}

fn reductions(rig: &Rig) -> Checked {
    fn each<T: Element + PartialEq + std::fmt::Debug>(
        members: &[Member],
        of: fn(u8) -> T,
    ) -> Checked {
        use Reduction::{Average, Max, Min, Product, Sum};
        for (how, wanted) in [(Sum, 8), (Product, 12), (Min, 2), (Max, 6), (Average, 4)] {
            let inputs = [vec![of(2), of(6)], vec![of(6), of(2)]];
            let got =
                run(members, (&inputs, 2), |_, y, x| vec![Collective::all_reduce(y, x, how)])?;
            same(
                &format!("{how:?} of {}", std::any::type_name::<T>()),
                &got.concat(),
                &[of(wanted); 4],
            )?;
        }
        Ok(())
    }
    let members = pair(rig)?;
    each(&members, |x| x as i8)?;
    each(&members, u8::from)?;
    each(&members, i32::from)?;
    each(&members, u32::from)?;
    each(&members, i64::from)?;
    each(&members, u64::from)?;
    each(&members, f16::from)?;
    each(&members, bf16::from)?;
    each(&members, f32::from)?;
    each(&members, f64::from)
}

/// The buffers are large enough that NCCL writes to them from the other card, and span several pages.
fn in_pages(rig: &Rig) -> Checked {
    let len =
        if rig.device.info().description.name().ends_with("(stand-in)") { LEN } else { 1 << 20 };
    let open = |ordinal| rig.open_kind(ordinal, MemoryKind::Pages);
    let members = join(rig, &[open(rig.peer()?)?, open(rig.suite.ordinal)?])?;
    let inputs = [vec![1u64; len], vec![2; len]];
    let sums = run(&members, (&inputs, len), |_, y, x| {
        vec![Collective::all_reduce(y, x, Reduction::Sum)]
    })?;
    sums.iter().try_for_each(|sum| same("an all-reduce in pages", sum, &vec![3; len]))
}

/// Each rank has a thread, and a slow kernel on another stream writes what it reduces.
fn threads(rig: &Rig) -> Checked {
    let members = pair(rig)?;
    let work = |Member { rank, stream }: &Member| {
        let (main, slow) = (rank.device().stream(), rig.slow_on(rank.device())?);
        let mut x = main.upload(&ramp(0))?;
        for _ in 0..2 {
            slow.bump(&main, &x)?;
            rank.queue(stream, Collective::all_reduce_in_place(&mut x, Reduction::Sum))?;
        }
        let wanted = Vec::from_iter(ramp(0).into_iter().map(|x| 4 * x + 6));
        same("sums between kernels", &main.download(&x)?, &wanted)
    };
    std::thread::scope(|scope| {
        let other = process::spawn_scoped(scope, "second rank", || work(&members[1]))?;
        let own = work(&members[0]);
        own.and(other.join().map_err(|_| fail("the second rank panicked"))?)
    })
}

fn disagreement(rig: &Rig) -> Checked {
    let members = pair(rig)?;
    let (mut short, mut long) =
        (members[0].stream.zeros::<f32>(1)?, members[1].stream.zeros::<f32>(2)?);
    let calls = members.iter().zip([&mut short, &mut long]).map(|(Member { rank, stream }, x)| {
        (rank, stream, Collective::all_reduce_in_place(x, Reduction::Sum))
    });
    invalid("an all-reduce of two lengths", group(calls))
}
