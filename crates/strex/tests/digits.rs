//! Checks the digits example's training step against plain Rust.

#[allow(dead_code, reason = "these tests take only two steps of training")]
#[path = "../examples/digits/network.rs"]
mod network;

use network::*;
use strex::{Buffer, Result};

/// `x` times a layer's weights, plus its biases.
fn layer(x: &[f64], w: &[f64], outputs: usize) -> Vec<f64> {
    let column = |out| {
        x.iter().chain(&[1.0]).zip(w[out..].iter().step_by(outputs)).map(|(x, w)| x * w).sum()
    };
    (0..outputs).map(column).collect()
}

/// Takes `RATE` times the gradient of one row off a layer's weights.
fn descend(w: &mut [f64], x: &[f64], dy: &[f64]) {
    for (weights, x) in w.chunks_mut(dy.len()).zip(x.iter().chain(&[1.0])) {
        weights.iter_mut().zip(dy).for_each(|(w, dy)| *w -= f64::from(RATE) * x * dy);
    }
}

/// The weights after one step, and the mean loss before it.
fn step(w1: &[f64], w2: &[f64], rows: &[Row]) -> (Vec<f64>, Vec<f64>, f64) {
    let (mut next1, mut next2, mut loss, n) = (w1.to_vec(), w2.to_vec(), 0.0, rows.len() as f64);
    for row in rows {
        let label = usize::from(row[PIXELS]);
        let x: Vec<_> = row[..PIXELS].iter().map(|&pixel| f64::from(pixel) / 16.0).collect();
        let h: Vec<_> = layer(&x, w1, HIDDEN).iter().map(|h| h.max(0.0)).collect();
        let odds: Vec<_> = layer(&h, w2, CLASSES).iter().map(|score| score.exp()).collect();
        let total: f64 = odds.iter().sum();
        loss -= (odds[label] / total).ln() / n;
        let dy: Vec<_> =
            (0..CLASSES).map(|c| (odds[c] / total - f64::from(c == label)) / n).collect();
        let back = |k: usize| dy.iter().zip(&w2[k * CLASSES..]).map(|(dy, w)| dy * w).sum();
        let dh: Vec<_> = (0..HIDDEN).map(|k| if h[k] > 0.0 { back(k) } else { 0.0 }).collect();
        descend(&mut next2, &h, &dy);
        descend(&mut next1, &x, &dh);
    }
    (next1, next2, loss)
}

#[test]
fn a_training_step_matches_plain_rust() -> Result<()> {
    let device = strex::open(0)?;
    let (copy, compute) = (device.new_stream()?, device.stream());
    let read = |buffer: &Buffer<f32>| -> Result<Vec<f64>> {
        Ok(compute.download(buffer)?.into_iter().map(f64::from).collect())
    };
    let mut network = Network::new(&compute)?;
    // A full batch, and then a short one on weights whose biases are no longer zero.
    for rows in digits().0[..BATCH + 7].chunks(BATCH) {
        let (w1, w2, mean_loss) = step(&read(&network.w1)?, &read(&network.w2)?, rows);
        let mut loss = compute.zeros(1)?;
        network.step(&Batch::upload(&copy, rows)?, &mut loss, 1.0 / rows.len() as f32)?;
        for (buffer, expected) in [(&network.w1, w1), (&network.w2, w2), (&loss, vec![mean_loss])] {
            let actual = read(buffer)?;
            assert_eq!(actual.len(), expected.len());
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert!(
                    (actual - expected).abs() < 1e-5,
                    "{buffer:?}[{index}]: {actual} is not {expected}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn every_fifth_row_is_held_out() {
    let (train, test) = digits();
    assert_eq!((train.len(), test.len()), (1438, 359));
    assert!(
        train
            .iter()
            .chain(&test)
            .all(|row| row.len() == PIXELS + 1 && usize::from(row[PIXELS]) < CLASSES)
    );
}
