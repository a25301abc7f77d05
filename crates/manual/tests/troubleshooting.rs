//! Provokes errors on the simulator, and checks that `docs/troubleshooting.md` quotes them as they are.

use strex::sim::{Card, Sim};
use strex::{Device, GraphPool, Grid, Options, Result};

const PAGE: &str = include_str!("../../../docs/troubleshooting.md");

/// Whether `message` has the parts of `quote` in order. A `…` separates the parts.
fn fits(quote: &str, message: &str) -> bool {
    quote.split('…').try_fold(message, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[track_caller]
fn assert_quoted<T>(outcome: Result<T>) {
    let message = outcome.err().expect("the call should fail").to_string();
    let mut quotes =
        PAGE.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0));
    assert!(quotes.any(|quote| fits(quote, &message)), "no row quotes: {message}");
}

fn open(card: Card, index: usize) -> Result<Device> {
    Device::open_with(Sim::builder().card(card).build().platform(), index, Options::new())
}

#[test]
fn errors_of_devices_and_memory() -> Result<()> {
    assert_quoted(open(Card::t4(), 1));
    assert_quoted(open(Card::t4().with_free_memory(0), 0));
    assert_quoted(open(Card::t4(), 0)?.stream().alloc::<u8>(20 << 30));
    Ok(())
}

#[test]
fn errors_of_kernels() -> Result<()> {
    let (device, other) = (open(Card::t4(), 0)?, open(Card::t4(), 0)?);
    assert_quoted(device.compile("__global__ void k() {}\nvoid host() { k<<<1, 1>>>(); }"));
    let module = device.compile("__global__ void k(float a, float* x) { __trap(); }")?;
    assert_quoted(module.kernel("missing"));

    let (stream, kernel, one) = (device.stream(), module.kernel("k")?, Grid::linear(1));
    let (mut x, mut elsewhere) = (stream.zeros::<f32>(1)?, other.stream().zeros::<f32>(1)?);
    // SAFETY: the kernel touches no memory.
    unsafe {
        assert_quoted(stream.launch(&kernel, one, (2.0f64, &mut x)));
        assert_quoted(stream.launch(&kernel, one, (&mut x,)));
        assert_quoted(stream.launch(&kernel, Grid::new([1; 3], [2048, 1, 1]), (2.0f32, &mut x)));
        assert_quoted(stream.launch(&kernel, one, (2.0f32, &mut elsewhere)));
        assert_quoted(other.stream().launch(&kernel, one, (2.0f32, &mut elsewhere)));
        let launched = stream.launch(&kernel, one, (2.0f32, &mut x));
        assert_quoted(launched.and_then(|()| stream.synchronize()));
    }
    Ok(())
}

#[test]
fn errors_of_graphs() -> Result<()> {
    let device = open(Card::t4(), 0)?;
    let (stream, mut pinned) = (device.stream(), device.alloc_pinned::<f32>(1)?);
    let x = stream.zeros::<f32>(1)?;
    assert_quoted(stream.capture(|| stream.download(&x)));

    let mut len = 0;
    assert_quoted(stream.capture_in(&GraphPool::new(&device), || {
        len += 1024;
        stream.zeros::<f32>(len).map(drop)
    }));

    let _graph = stream.capture(|| stream.copy(&mut pinned, &x))?;
    assert_quoted(pinned.read());
    Ok(())
}
