//! Runs the program on the CPU and on the simulator, and compares it with Burn's own CPU backend.

use std::process::Command;

/// What the program prints. It must have no complaint, and a race or a finding would be one.
fn run(settings: &[(&str, &str)], arguments: &str) -> String {
    let mut program = Command::new(env!("CARGO_BIN_EXE_burn-digits"));
    program.args(arguments.split_whitespace()).envs(settings.iter().copied());
    let output = program.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("strex-sim"), "{settings:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Each number that follows the word.
fn numbers(printed: &str, word: &str) -> Vec<f64> {
    let after = printed.lines().filter_map(|line| line.split_once(word));
    after.map(|(_, rest)| rest.split([' ', '%']).nth(1).unwrap().parse().unwrap()).collect()
}

/// Each thread's first losses are those of `burn-flex`.
fn assert_losses(printed: &str, threads: usize, steps: usize) {
    let wanted = numbers(&run(&[], &format!("--flex --steps {steps}")), "loss");
    let losses = numbers(printed, "loss");
    assert!(wanted.len() == steps && losses.len() >= threads * steps, "{printed}");
    for (loss, wanted) in losses.iter().zip(wanted.repeat(threads)) {
        assert!((loss - wanted).abs() < 1e-4, "not {wanted}:\n{printed}");
    }
}

#[test]
fn it_learns_the_digits() {
    let printed = run(&[("STREX_PLATFORM", "host")], "");
    assert_losses(&printed, 1, 5);
    assert!(numbers(&printed, "accuracy")[0] >= 95.0, "{printed}");
}

#[test]
fn threads_have_no_race_on_simulated_cards() {
    for card in ["h100", "mi300x"] {
        for seed in ["1", "2", "3"] {
            let settings =
                [("STREX_PLATFORM", "sim"), ("STREX_SIM_DEVICES", card), ("STREX_SIM_SEED", seed)];
            assert_losses(&run(&settings, "--threads 3 --steps 2"), 3, 2);
        }
    }
}

#[test]
fn the_sanitizer_finds_nothing() {
    let settings = [("STREX_PLATFORM", "sim"), ("STREX_SANITIZE", "1")];
    assert_losses(&run(&settings, "--threads 2 --steps 2"), 2, 2);
}

#[test]
fn four_threads_in_turn_reserve_what_one_does() {
    let [one, four] = [1, 4].map(|threads| {
        let arguments = format!("--threads {threads} --in-turn --steps 2");
        numbers(&run(&[("STREX_PLATFORM", "sim")], &arguments), "reserved")[0]
    });
    assert!(one > 0.0 && four <= 1.1 * one, "{four} bytes against {one}");
}
