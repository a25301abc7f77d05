use strex::sim::{Card, Sim};
use strex::{Environment, Error, ErrorKind, Options, Registry, Runtime};
use strex_test::Gpu;

fn runtime(cards: impl IntoIterator<Item = Card>) -> Runtime {
    let sim = cards.into_iter().fold(Sim::builder(), |sim, card| sim.card(card)).build();
    Runtime::on_platform(sim.platform(), Options::new(), &Environment::empty()).unwrap()
}

#[test]
fn the_first_card_that_is_new_enough_is_found() {
    let runtime = runtime([Card::mi300x(), Card::t4(), Card::h100()]);
    let needs = [Gpu::any(), Gpu::cuda(), Gpu::cuda_at_least(7, 5), Gpu::cuda_at_least(7, 6)];
    assert_eq!(needs.map(|gpu| gpu.find_in(&runtime).unwrap()), [0, 1, 1, 2]);
    assert!(Gpu::cuda_at_least(9, 1).find_in(&runtime).is_err());
}

#[test]
fn a_cuda_capability_is_simply_absent_on_amd() {
    let runtime = runtime([Card::rx7900xtx().with_name("Radeon")]);
    let reason = |gpu: Gpu| gpu.find_in(&runtime).unwrap_err();
    assert_eq!(reason(Gpu::cuda()), "needs a CUDA GPU; found Radeon (gfx1100)");
    assert_eq!(
        reason(Gpu::cuda_at_least(3, 5)),
        "needs a CUDA GPU of capability 3.5 or more; found Radeon (gfx1100)"
    );
}

#[test]
fn a_broken_driver_is_a_reason_and_not_an_error() {
    let broken = || Err(Error::new(ErrorKind::BrokenDriver, "too old"));
    let registry = Registry::new().with("cuda", broken);
    let runtime = Runtime::new(registry, Options::new(), &Environment::empty()).unwrap();
    let reason = Gpu::any().find_in(&runtime).unwrap_err();
    assert_eq!(reason, "needs a GPU; cuda is unavailable: too old");
}
