#[path = "../../../../tallow-kernels/src/pool/sharing.rs"]
mod sharing;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex};

    /// To poll more often is only to look later, which other schedules do.
    pub fn poll(ready: impl Fn() -> bool) -> bool {
        ready()
    }
}

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use loom::cell::Cell;
use loom::thread;

use crate::check;
use sharing::Pool;
use sync::{Condvar, Mutex};

/// Plain memory, which only the pool's own orderings protect.
struct Counts(Vec<Cell<usize>>);

// SAFETY: loom runs one thread at a time, and fails the test if two uses of a cell aren't ordered.
unsafe impl Sync for Counts {}

impl Counts {
    fn new(len: usize) -> Counts {
        Counts((0..len).map(|_| Cell::new(0)).collect())
    }

    fn add(&self, index: usize) {
        self.0[index].set(self.0[index].get() + 1);
    }

    fn are_all(&self, expected: usize) -> bool {
        self.0.iter().all(|count| count.get() == expected)
    }
}

/// Returns whether the pool took the tasks, after checking that each ran once or that none did.
fn run_counted(pool: &Pool, tasks: usize) -> bool {
    let counts = Counts::new(tasks);
    let has_run = pool.try_run(tasks, &|index| counts.add(index));
    assert!(counts.are_all(usize::from(has_run)));
    has_run
}

/// Runs `body` with workers, and then dismisses them by a call whose tasks wait for each other. So a worker
/// that a call fails to wake is a deadlock.
fn with_workers(threads: usize, body: impl FnOnce(&Arc<Pool>)) {
    // Loom doesn't see these two, so they add no ordering that could hide the lack of one.
    let (pool, is_over) = (Arc::new(Pool::new(threads)), Arc::new(AtomicBool::new(false)));
    for worker in pool.workers() {
        let (pool, is_over) = (pool.clone(), is_over.clone());
        thread::spawn(move || {
            while !is_over.load(Relaxed) {
                pool.serve(worker);
            }
        });
    }
    body(&pool);
    let (absent, all_here) = (Mutex::new(threads), Condvar::new());
    assert!(pool.try_run(threads, &|_| {
        let mut absent = absent.lock().unwrap();
        *absent -= 1;
        all_here.notify_all();
        while *absent > 0 {
            absent = all_here.wait(absent).unwrap();
        }
        is_over.store(true, Relaxed);
    }));
}

#[test]
fn sleeping_workers_and_callers_are_woken() {
    check(4, || with_workers(2, |_| ()));
    check(2, || with_workers(3, |_| ()));
}

#[test]
fn each_task_runs_once_after_the_callers_writes_and_before_its_reads() {
    check(3, || with_workers(2, |pool| assert!(run_counted(pool, 4))));
    check(1, || with_workers(3, |pool| assert!(run_counted(pool, 5))));
}

#[test]
fn a_late_worker_does_not_confuse_one_call_with_the_next() {
    check(2, || with_workers(2, |pool| assert!(run_counted(pool, 2) && run_counted(pool, 3))));
    check(1, || with_workers(3, |pool| assert!(run_counted(pool, 3) && run_counted(pool, 2))));
}

#[test]
fn callers_that_race_take_turns_or_are_refused() {
    check(2, || {
        with_workers(2, |pool| {
            let shared = pool.clone();
            let rival = thread::spawn(move || run_counted(&shared, 2));
            let has_run = run_counted(pool, 2);
            assert!(rival.join().unwrap() || has_run);
        });
    });
}

#[test]
fn a_nested_call_is_refused() {
    check(2, || with_workers(2, |pool| assert!(pool.try_run(2, &|_| assert!(!run_counted(pool, 2))))));
}

#[test]
fn a_panic_reaches_the_caller_once_no_task_is_running() {
    check(2, || {
        with_workers(2, |pool| {
            let counts = Counts::new(3);
            let task = |index| {
                counts.add(index);
                if index == 2 {
                    resume_unwind(Box::new("the last task"));
                }
            };
            let payload = catch_unwind(AssertUnwindSafe(|| pool.try_run(3, &task))).unwrap_err();
            assert!(payload.downcast_ref() == Some(&"the last task") && counts.are_all(1));
        });
    });
}
