//! The example on simulated cards. `ci/libraries.sh` runs it whole, and under `mpirun`.

use std::time::Duration;

use strex::Device;
use strex::sim::{Card, Schedule, Sim};

use super::*;

/// Five full batches, and a short one that four ranks cannot share evenly.
const ROWS: usize = 5 * BATCH + 30;

fn four_cards() -> Result<(Sim, Vec<Replica>)> {
    let builder = (0..4).fold(Sim::builder(), |builder, _| builder.card(Card::h100()));
    let sim = builder.schedule(Schedule::Late).build();
    let devices =
        (0..4).map(|card| Device::open(sim.platform(), card)).collect::<Result<Vec<_>>>()?;
    let replicas = Job::alone().join_all(&devices)?.into_iter().map(Replica::new);
    Ok((sim, replicas.collect::<Result<_>>()?))
}

#[test]
fn four_cards_are_clean_and_learn_what_one_does() -> Result<()> {
    let ((sim, mut replicas), mut train) = (four_cards()?, digits().0);
    let stream = Device::open(sim.platform(), 0)?.stream();
    let mut alone = Network::new(&stream)?;
    for _ in 0..2 {
        let (loss, mut wanted) =
            (train_epoch(&mut replicas, &mut train[..ROWS])?, stream.zeros(1)?);
        for rows in train[..ROWS].chunks(BATCH) {
            alone.step(&Batch::upload(&stream, rows)?, &mut wanted, 1.0 / ROWS as f32)?;
        }
        let wanted = stream.download(&wanted)?[0];
        assert!((loss - wanted).abs() < 1e-5, "{loss} is not {wanted}");
    }
    let weights = |Replica { network, .. }: &Replica| network.stream.download(&network.w1);
    for replica in &replicas {
        assert_eq!(weights(replica)?, weights(&replicas[0])?);
    }
    sim.assert_clean();
    Ok(())
}

#[test]
fn the_second_layers_all_reduce_hides_behind_the_first_layers_gradient() -> Result<()> {
    const REDUCE: Duration = Duration::from_micros(100);
    let time = |has_own_stream: bool| {
        let (sim, mut replicas) = four_cards()?;
        sim.set_kernel_time("backward", Duration::from_millis(1));
        sim.set_kernel_time("reduce", REDUCE);
        for replica in replicas.iter_mut().filter(|_| !has_own_stream) {
            replica.exchange = replica.network.stream.clone();
        }
        train_epoch(&mut replicas, &mut digits().0[..ROWS])?;
        sim.assert_clean();
        Result::Ok(sim.now())
    };
    // In each of six steps, an all-reduce among four ranks runs that kernel three times.
    let saved = time(false)? - time(true)?;
    assert!(saved >= 6 * 3 * REDUCE, "{saved:?}");
    Ok(())
}
