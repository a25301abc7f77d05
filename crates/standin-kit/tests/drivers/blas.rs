//! Matrix products over the stand-ins for cuBLAS and rocBLAS.

use strex::ErrorKind;
use strex::blas::{Blas, Gemm};

use crate::Case;
use crate::case::assert_has;

#[path = "../../../strex-blas/tests/it/random.rs"]
mod random;

for_each_vendor! {
    random_products_match_the_reference,
    a_missing_library_says_what_to_install_and_skips_its_checks,
    a_missing_symbol_is_named,
    a_failure_of_the_library_names_its_call_and_cause,
    handles_are_reused_on_their_own_card_and_workspaces_come_from_the_pool,
    only_cublas_rounds_to_tf32_and_only_on_request,
}

fn blas() -> strex::Result<Blas> {
    Blas::new(&strex::open(0).unwrap().stream())
}

fn square(blas: &Blas, gemm: Gemm, x: f32) -> strex::Result<f32> {
    let (x, mut y) = (blas.stream().upload(&[x])?, blas.stream().alloc::<f32>(1)?);
    blas.gemm(gemm, &x, &x, &mut y)?;
    Ok(blas.stream().download(&y)?[0])
}

fn random_products_match_the_reference(case: Case) {
    case.child(|| random::compare_small(&blas().unwrap(), 0..240)).is_clean();
}

fn a_missing_library_says_what_to_install_and_skips_its_checks(mut case: Case) {
    let advice = case.pick(["libcublas.so.12", "install cuBLAS"], ["librocblas.so.4", "`rocblas`"]);
    case.standins(|standins| standins.without_libraries());
    case.child(|| {
        let error = blas().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Absent);
        assert_has(error, &advice);
    })
    .is_clean();
    let checked = case.strex(&["check", "blas/f32"]);
    assert_has(&checked.succeeds().stdout, &["skipped blas/f32", advice[1]]);
}

fn a_missing_symbol_is_named(mut case: Case) {
    let symbol = case.pick("cublasSetWorkspace_v2", "rocblas_set_workspace");
    case.standins(|standins| standins.without_symbol(symbol));
    case.child(|| assert_has(format!("{:?}", blas().unwrap_err()), &["BrokenDriver", symbol]))
        .is_clean();
}

fn a_failure_of_the_library_names_its_call_and_cause(mut case: Case) {
    let (call, status) =
        case.pick(("cublasGemmStridedBatchedEx", 15), ("rocblas_gemm_strided_batched_ex", 2));
    case.env("STANDIN_FAIL", format!("{call}={status}"));
    case.child(|| {
        let error = square(&blas().unwrap(), Gemm::new(1, 1, 1), 1.0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_has(error, &["multiplying 1×1 by 1×1", call, "no such product"]);
    })
    .is_clean();
}

fn handles_are_reused_on_their_own_card_and_workspaces_come_from_the_pool(mut case: Case) {
    case.cards("*2").logged();
    case.child(|| {
        for card in [0, 1, 0, 1] {
            let device = strex::open(card).unwrap();
            let blas = Blas::new(&device.new_stream().unwrap()).unwrap();
            assert_eq!(device.memory_stats().in_use_bytes, 32 << 20);
            assert_eq!(square(&blas, Gemm::new(1, 1, 1), 3.0).unwrap(), 9.0);
        }
    })
    .is_clean();
    let create = case.pick("cublasCreate", "rocblas_create");
    assert_eq!(case.calls().iter().filter(|call| call.starts_with(create)).count(), 2);
}

fn only_cublas_rounds_to_tf32_and_only_on_request(case: Case) {
    let x = 1.0 + 1.0 / 4096.0;
    case.child(|| {
        let (blas, gemm) = (blas().unwrap(), Gemm::new(1, 1, 1));
        assert_eq!(square(&blas, gemm.allow_tf32(), x).unwrap(), case.pick(1.0, x * x));
        assert_eq!(square(&blas, gemm, x).unwrap(), x * x);
    })
    .is_clean();
}
