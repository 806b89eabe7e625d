use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{Pool, for_each, for_each_chunk, parse_threads};

fn started(threads: usize) -> &'static Pool {
    let pool = Pool::leaked(threads);
    pool.start_workers();
    pool
}

fn assert_each_runs_once(tasks: usize, run: impl FnOnce(&(dyn Fn(usize) + Sync))) {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    run(&|index| _ = counts[index].fetch_add(1, Relaxed));
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
}

/// Returns only if `threads` threads run tasks at the same time.
fn meet(pool: &Pool, threads: usize, then: impl Fn() + Sync) -> bool {
    let barrier = Barrier::new(threads);
    pool.try_run(threads, &|_| {
        barrier.wait();
        then();
    })
}

#[test]
fn every_task_runs_once_whether_or_not_workers_turn_up() {
    for pool in [started(2), started(5), Pool::leaked(3)] {
        for tasks in (1..40).cycle().take(4000) {
            assert_each_runs_once(tasks, |task| assert!(pool.try_run(tasks, task)));
        }
    }
}

#[test]
fn sleeping_workers_and_callers_are_woken() {
    let (pool, caller) = (started(4), std::thread::current().id());
    let nap = || std::thread::sleep(Duration::from_millis(5));
    for _ in 0..5 {
        assert!(meet(pool, 4, || _ = (std::thread::current().id() != caller).then(nap)));
        nap();
    }
}

#[test]
fn nested_and_concurrent_calls_complete() {
    let nested = |task: &(dyn Fn(usize) + Sync)| for_each(7, &|row| for_each(9, &|col| task(row * 9 + col)));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| assert_each_runs_once(63, nested)));
        }
    });
}

#[test]
fn a_workers_panic_reaches_the_caller_and_spares_the_pool() {
    let (pool, caller) = (started(3), std::thread::current().id());
    let fail = || assert!(std::thread::current().id() == caller, "in a worker");
    let payload = catch_unwind(AssertUnwindSafe(|| meet(pool, 3, fail))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"in a worker"));
    assert!(meet(pool, 3, || ()));
}

#[test]
fn chunks_cover_the_data() {
    for (len, chunk_len) in [(0, 0), (1, 5), (10, 5), (1001, 7), (3, usize::MAX)] {
        let mut data = vec![0; len];
        for_each_chunk(&mut data, chunk_len, |start, chunk| {
            (start..).zip(chunk).for_each(|(index, element)| *element += index + 1);
        });
        assert!(data.into_iter().eq(1..=len));
    }
}

#[test]
fn a_thread_count_is_a_small_positive_number() {
    assert_eq!(parse_threads("3"), Ok(3));
    for text in ["0", "-1", "two", "1.5", "100000"] {
        assert!(parse_threads(text).unwrap_err().contains(&format!("TALLOW_THREADS is \"{text}\"")));
    }
}

#[test]
#[cfg(unix)]
fn a_forked_child_has_workers_of_its_own() {
    use crate::gemm::{Matrix, Rhs, gemm};

    let ones = vec![1.0; 512 * 512];
    let multiplies = || {
        let (ones, mut out) = (Matrix::row_major(&ones, 512, 512), vec![0.0; 512 * 512]);
        gemm(ones, Rhs::Plain(ones), &[], &mut out);
        out.iter().all(|&x| x == 512.0)
    };
    assert!(multiplies());
    // SAFETY: the child leaves through `_exit`, never returning to the test harness.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            // Turns a hang into a failure.
            libc::alarm(120);
            let works = || multiplies() && meet(Pool::global(), super::threads(), || ());
            libc::_exit(i32::from(!catch_unwind(works).unwrap_or(false)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}
