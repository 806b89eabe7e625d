//! How the pool's threads share out tasks, and wait for each other.
//!
//! Each thread gets a contiguous share of the task indices and works through it from the front, which
//! keeps neighbouring data in one core's cache. It then steals from the back of the other shares, so a
//! thread that is late or asleep holds nothing up.
//!
//! `tallow-loom` model-checks this file, so it names nothing of the crate but `sync`.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Condvar, Mutex, fence, poll};

pub(super) struct Pool {
    /// The caller's, then each worker's.
    shares: Box<[Share]>,
    busy: OwnLine<AtomicBool>,
    progress: OwnLine<Progress>,
}

/// Keeps a value apart from others' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

#[derive(Default)]
struct Progress {
    /// A `Job` on the caller's stack, which lives for as long as `unfinished` is above zero.
    job: AtomicPtr<()>,
    unfinished: AtomicUsize,
    caller: Sleeper,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// How many of the shares were given tasks.
    shares: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The unclaimed indices: their start in the high half, and their end in the low half.
    range: AtomicU64,
    worker: Sleeper,
}

impl Share {
    fn bounds(range: u64) -> (usize, usize) {
        ((range >> 32) as usize, range as u32 as usize)
    }

    fn has_tasks(range: u64) -> bool {
        let (start, end) = Self::bounds(range);
        start < end
    }

    fn take_first(&self) -> Option<usize> {
        let range = self.range.fetch_update(Acquire, Relaxed, |r| Self::has_tasks(r).then(|| r + (1 << 32)));
        Some(Self::bounds(range.ok()?).0)
    }

    fn take_last(&self) -> Option<usize> {
        let range = self.range.fetch_update(Acquire, Relaxed, |r| Self::has_tasks(r).then(|| r - 1));
        Some(Self::bounds(range.ok()?).1 - 1)
    }
}

impl Pool {
    pub fn new(threads: usize) -> Pool {
        let shares = (0..threads).map(|_| Share::default()).collect();
        Pool { shares, busy: OwnLine::default(), progress: OwnLine::default() }
    }

    /// The numbers that threads [serve](Pool::serve) under.
    pub fn workers(&self) -> Range<usize> {
        1..self.shares.len()
    }

    /// Runs all the tasks and returns true, or runs none because the pool cannot take them now.
    pub fn try_run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> bool {
        if u32::try_from(tasks).is_err()
            || self.busy.0.compare_exchange(false, true, Acquire, Relaxed).is_err()
        {
            return false;
        }
        let job = Job { task, shares: self.shares.len().min(tasks), panic: Mutex::new(None) };
        let progress = &self.progress.0;
        progress.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        progress.unfinished.store(tasks, Relaxed);
        let boundary = |index: usize| (index as u64 * tasks as u64).div_ceil(job.shares as u64);
        for (index, share) in self.shares[..job.shares].iter().enumerate() {
            share.range.store(boundary(index) << 32 | boundary(index + 1), Release);
        }
        Sleeper::wake(self.shares[..job.shares].iter().skip(1).map(|share| &share.worker));
        // SAFETY: `job` is alive until the end of this function.
        unsafe { self.drain(&job, 0, self.shares[0].take_first()) };
        progress.caller.wait_until(|| progress.unfinished.load(Acquire) == 0);
        self.busy.0.store(false, Release);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(payload);
        }
        true
    }

    /// Waits until a worker's share has tasks, and takes part in that call unless others have stolen them.
    pub fn serve(&self, own: usize) {
        let share = &self.shares[own];
        share.worker.wait_until(|| Share::has_tasks(share.range.load(Relaxed)));
        if let Some(first) = share.take_first() {
            // SAFETY: the job was published before the share, and the claimed task keeps it alive.
            unsafe { self.drain(self.progress.0.job.load(Relaxed).cast(), own, Some(first)) }
        }
    }

    /// Runs `first` and every other task that this thread can claim, then reports them finished.
    ///
    /// # Safety
    /// `job` must be the current job, and stay alive until the report. It is a pointer because it may
    /// be gone before this function returns.
    unsafe fn drain(&self, job: *const Job, own: usize, first: Option<usize>) {
        // SAFETY: the reference is not used after the report.
        let job = unsafe { &*job };
        let others = self.shares[own + 1..job.shares].iter().chain(&self.shares[..own]);
        let claimed = (first.into_iter())
            .chain(std::iter::from_fn(|| self.shares[own].take_first()))
            .chain(others.flat_map(|share| std::iter::from_fn(|| share.take_last())));
        let mut finished = 0;
        for index in claimed {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (job.task)(index))) {
                job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
            finished += 1;
        }
        if self.progress.0.unfinished.fetch_sub(finished, Release) == finished && own != 0 {
            Sleeper::wake([&self.progress.0.caller]);
        }
    }
}

/// Where one thread waits for a condition. The waiter sets `asleep` and reads the condition, and the waker does
/// the reverse. Each has a fence in between, so at least one sees what the other wrote.
#[derive(Default)]
struct Sleeper {
    asleep: AtomicBool,
    lock: Mutex<()>,
    signal: Condvar,
}

impl Sleeper {
    fn wait_until(&self, ready: impl Fn() -> bool) {
        // Woken too late for one call, a worker stays up for the next.
        while !poll(&ready) {
            self.sleep_unless(&ready);
        }
    }

    fn sleep_unless(&self, ready: impl Fn() -> bool) {
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
        if !ready() {
            guard = self.signal.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.asleep.store(false, Relaxed);
        drop(guard);
    }

    /// Call this after making their conditions true.
    fn wake<'a>(sleepers: impl IntoIterator<Item = &'a Sleeper>) {
        fence(SeqCst);
        for sleeper in sleepers {
            if sleeper.asleep.load(Relaxed) {
                // Once the lock is free, the sleeper is waiting for the signal or has seen the condition.
                let guard = sleeper.lock.lock();
                // Waking takes a while, and the calls in between need not signal again.
                sleeper.asleep.store(false, Relaxed);
                drop(guard);
                sleeper.signal.notify_one();
            }
        }
    }
}
