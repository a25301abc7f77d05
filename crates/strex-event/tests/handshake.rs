//! Checks every interleaving of the event manager's park and wake handshake, with loom.

#[path = "../src/queue.rs"]
mod queue;

use loom::sync::Arc;
use loom::{sync, thread};
use queue::Queue;

fn drain(queue: &Queue<u64>) -> Vec<u64> {
    std::iter::from_fn(|| queue.wait(|_| ()).and_then(|()| queue.pop_if(|_| true))).collect()
}

#[test]
fn a_push_always_wakes_the_parked_thread() {
    loom::model(|| {
        let queue = Arc::new(Queue::new());
        let pushers = [1, 2].map(|key| {
            let queue = queue.clone();
            thread::spawn(move || queue.push(key, key))
        });
        // Nothing closes the queue, so a lost wake-up is a deadlock, which loom reports.
        let mut seen = [(); 2].map(|()| queue.wait(|_| ()).and_then(|()| queue.pop_if(|_| true)));
        seen.sort();
        assert_eq!(seen, [Some(1), Some(2)]);
        pushers.into_iter().for_each(|pusher| pusher.join().unwrap());
    });
}

#[test]
fn closing_ends_the_thread_after_its_last_item() {
    loom::model(|| {
        let queue = Arc::new(Queue::new());
        let theirs = queue.clone();
        let server = thread::spawn(move || drain(&theirs));
        queue.push(1, 1);
        queue.push(1, 2);
        queue.close();
        assert_eq!(server.join().unwrap(), [1, 2]);
    });
}

#[test]
fn an_earlier_key_goes_first() {
    loom::model(|| {
        let queue = Queue::new();
        [5, 9, 7].into_iter().for_each(|key| queue.push(key, key));
        queue.close();
        assert_eq!(drain(&queue), [5, 7, 9]);
    });
}
