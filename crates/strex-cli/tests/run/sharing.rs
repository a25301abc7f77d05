//! Slots, memory and the queue.

use std::fs;

use crate::rig::{Job, REPORT, Rig, succeed};

#[test]
fn work_spreads_over_the_cards_until_their_slots_are_full() {
    let rig = Rig::new("h100*2");
    let jobs = [(); 4].map(|()| rig.hold("TF_TESTS_PER_GPU=2"));
    assert_eq!(jobs.each_ref().map(|job| &job.1[..6]), ["cuda=0", "cuda=1", "cuda=0", "cuda=1"]);

    let (status, message) = rig.refusal("TF_TESTS_PER_GPU=2 --timeout 100ms");
    assert_eq!(status, 124);
    assert!(message.contains(&format!("4 running (pid {}, ", jobs[0].0.pid())), "{message}");
}

#[test]
fn caps_and_allowances_never_add_up_to_more_than_the_card() {
    let rig = Rig::new("t4(memory=8GiB)");
    let (large, report) = rig.hold("--memory 4GiB");
    assert!(report.ends_with("cap=4096"), "{report}");
    rig.assert_full("--memory 3073MiB");
    let _rest = rig.hold("--memory 3GiB");
    rig.assert_full("--memory 1MiB --context-allowance 0");

    // Dropping a job kills it.
    drop(large);
    rig.report("--memory 4GiB --timeout 0");
}

#[test]
fn a_request_that_no_card_can_hold_fails_at_once() {
    let rig = Rig::new("t4(memory=4GiB),t4(memory=8GiB)");
    let (_job, report) = rig.hold("--memory 6GiB");
    assert!(report.starts_with("cuda=1 "), "{report}");
    let message = "strex: no GPU can hold a cap of 8 GiB and 512 MiB for the context: the largest \
                   has 8 GiB; lower --memory or --context-allowance\n";
    assert_eq!(rig.refusal("--memory 8GiB"), (2, message.into()));
}

#[test]
fn no_cap_takes_a_whole_card() {
    let rig = Rig::new("h100");
    let (_job, report) = rig.hold("TF_PER_DEVICE_MEMORY_LIMIT_MB=0");
    assert!(report.ends_with("cap=0"), "{report}");
    rig.assert_full("--memory 1MiB");
}

#[test]
fn a_large_request_is_not_overtaken_on_the_cards_that_can_hold_it() {
    let rig = Rig::new("t4(memory=8GiB),t4(memory=2GiB)");
    let (first, _) = rig.hold("--memory 2GiB");
    let (other, _) = rig.hold("--memory 1GiB");
    let mut large = rig.start("--memory 7GiB");
    rig.await_queue(1);
    rig.assert_full("--memory 1GiB");

    other.end();
    assert!(rig.report("--memory 1GiB --timeout 0").starts_with("cuda=1 "));
    first.end();
    assert!(large.line().ends_with("cap=7168"));
}

#[test]
fn waiters_start_in_order_of_arrival_and_a_killed_one_leaves_the_queue() {
    let rig = Rig::new("h100");
    let log = rig.folder().join("log");
    let (holder, _) = rig.hold("");
    let waiters = (0..4).map(|number| {
        let mut command = rig.shell("--tests-per-gpu 1", &format!("echo {number} >>\"$LOG\""));
        let job = Job::spawn(command.env("LOG", &log));
        rig.await_queue(number + 1);
        job
    });
    let mut waiters: Vec<_> = waiters.collect();
    waiters.remove(0);
    holder.end();
    assert!(waiters.into_iter().all(|job| job.end().success()));
    assert_eq!(fs::read_to_string(log).unwrap(), "1\n2\n3\n");
}

#[test]
fn a_suspended_waiter_does_not_stop_the_queue() {
    let rig = Rig::new("h100");
    let (holder, _) = rig.hold("");
    let mut suspended = rig.start("--tests-per-gpu 1");
    rig.await_queue(1);
    suspended.signal(libc::SIGSTOP);
    let mut next = rig.start("--tests-per-gpu 1");
    holder.end();
    next.line();
    suspended.signal(libc::SIGCONT);
    next.end();
    suspended.line();
}

#[test]
fn a_slot_ends_with_the_command_and_not_with_its_children() {
    let rig = Rig::new("h100");
    let script = "exec 3<&0 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; cat <&3 & (true); echo ready; read line";
    let mut job = Job::spawn(&mut rig.shell("", script));
    job.line();
    rig.assert_full("--tests-per-gpu 1");
    job.signal(libc::SIGKILL);
    job.wait();
    rig.report("--tests-per-gpu 1 --timeout 0");
}

#[test]
fn a_nested_runner_shares_the_slot_around_it() {
    for (cards, count) in [("h100*2", ""), ("mi300x*2", ""), ("none", "TF_GPU_COUNT=2")] {
        let (rig, words) = (Rig::new(cards), format!("TF_TESTS_PER_GPU=1 {count}"));
        let _first_card = rig.hold(&words);
        let script = format!("{REPORT}; \"$STREX\" run --timeout 0 -- sh -c '{REPORT}'; true");
        let reports = succeed(&mut rig.shell(&words, &script));
        let (outer, inner) = reports.split_once('\n').unwrap();
        assert!(outer.contains("=1 ") && outer == inner, "{reports}");
    }
}

#[test]
fn nested_runners_together_stay_within_the_slot_around_them() {
    let rig = Rig::new("h100");
    // The first inner runner holds 3.5 GiB of the 4.5 GiB, and 1 GiB more needs 1.5 GiB.
    let script = r#"
        "$STREX" run --memory 5GiB -- true 2>&1
        "$STREX" run --memory 3GiB -- sh -c 'while echo; do sleep 0.1; done' | {
            read line
            "$STREX" run --memory 512MiB --timeout 0 -- true; echo $?
            "$STREX" run --memory 1GiB --timeout 0 -- true 2>/dev/null; echo $?
        }"#;
    let refusal = "strex: a cap of 5 GiB does not fit in the enclosing slot, whose cap is 4 GiB; \
                   raise the outer `strex run`'s --memory";
    assert_eq!(succeed(&mut rig.shell("--memory 4GiB", script)), format!("{refusal}\n0\n124"));
}

#[test]
fn a_nested_command_that_outlives_the_outer_one_still_counts() {
    let rig = Rig::new("t4(memory=8GiB)");
    let script = r#"exec 3<&0; "$STREX" run --memory 1GiB -- sh -c 'echo; cat' <&3 & wait"#;
    let mut outer = Job::spawn(&mut rig.shell("--memory 7GiB", script));
    outer.line();
    outer.signal(libc::SIGKILL);
    outer.wait();
    rig.assert_full("--memory 6145MiB");
    rig.report("--memory 6GiB --timeout 0");
}

#[test]
fn a_runner_that_runs_a_runner_trades_its_slot_for_the_inner_request() {
    let rig = Rig::new("t4(memory=8GiB)");
    let script = format!("exec \"$STREX\" run --memory 7GiB --timeout 0 -- sh -c '{REPORT}'");
    assert!(succeed(&mut rig.shell("TF_TESTS_PER_GPU=1", &script)).ends_with("cap=7168"));
}
