//! The pool's threads, and how they share out tasks.
//!
//! Each thread gets a contiguous share of the task indices and works through it from the front, which
//! keeps neighbouring data in one core's cache. It then steals from the back of the other shares, so a
//! thread that is late or asleep holds nothing up.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core, and how long it stays awake. Waking costs tens of
/// microseconds, so the second outlasts the gaps between one model's kernels.
const SPIN_FOR: Duration = Duration::from_micros(20);
const AWAKE_FOR: Duration = Duration::from_micros(500);

static GLOBAL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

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
    /// The process's pool, started on first use.
    pub fn global() -> &'static Pool {
        // SAFETY: `GLOBAL` is null or a leaked pool.
        if let Some(pool) = unsafe { GLOBAL.load(Acquire).as_ref() } {
            return pool;
        }
        forget_pool_on_fork();
        // No lock guards this, as a fork could copy it locked. The loser of a race leaks an idle pool.
        let pool = Pool::new(super::threads());
        if GLOBAL.compare_exchange(ptr::null_mut(), ptr::from_ref(pool).cast_mut(), SeqCst, SeqCst).is_ok() {
            pool.start_workers();
        }
        Self::global()
    }

    pub fn new(threads: usize) -> &'static Pool {
        let shares = (0..threads).map(|_| Share::default()).collect();
        Box::leak(Box::new(Pool { shares, busy: OwnLine::default(), progress: OwnLine::default() }))
    }

    pub fn start_workers(&'static self) {
        for (index, share) in self.shares.iter().enumerate().skip(1) {
            let serve = move || {
                loop {
                    share.worker.wait_until(|| Share::has_tasks(share.range.load(SeqCst)));
                    self.work(index);
                }
            };
            // If the system refuses a thread, the others steal its share.
            let _ = std::thread::Builder::new().name(format!("tallow-{index}")).spawn(serve);
        }
    }

    /// Runs all the tasks and returns true, or runs none because the pool cannot take them now.
    pub fn try_run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> bool {
        if u32::try_from(tasks).is_err() || self.busy.0.swap(true, Acquire) {
            return false;
        }
        let job = Job { task, shares: self.shares.len().min(tasks), panic: Mutex::new(None) };
        let progress = &self.progress.0;
        progress.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        progress.unfinished.store(tasks, Relaxed);
        let boundary = |index: usize| (index as u64 * tasks as u64).div_ceil(job.shares as u64);
        for (index, share) in self.shares[..job.shares].iter().enumerate() {
            share.range.store(boundary(index) << 32 | boundary(index + 1), SeqCst);
            share.worker.wake();
        }
        // SAFETY: `job` is alive until the end of this function.
        unsafe { self.drain(&job, 0, self.shares[0].take_first()) };
        progress.caller.wait_until(|| progress.unfinished.load(SeqCst) == 0);
        self.busy.0.store(false, Release);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(payload);
        }
        true
    }

    fn work(&self, own: usize) {
        if let Some(first) = self.shares[own].take_first() {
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
        if self.progress.0.unfinished.fetch_sub(finished, SeqCst) == finished {
            self.progress.0.caller.wake();
        }
    }
}

/// Where one thread waits for a condition. The condition must be set and read with `SeqCst`, so that
/// either the waiter sees it or the waker sees `asleep`.
#[derive(Default)]
struct Sleeper {
    asleep: AtomicBool,
    lock: Mutex<()>,
    signal: Condvar,
}

impl Sleeper {
    fn wait_until(&self, ready: impl Fn() -> bool) {
        let mut started = None;
        loop {
            for _ in 0..32 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            match started.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN_FOR => {}
                waited if waited < AWAKE_FOR => std::thread::yield_now(),
                _ => {
                    self.sleep_unless(&ready);
                    // Woken too late for one call, a worker stays up for the next.
                    started = None;
                }
            }
        }
    }

    fn sleep_unless(&self, ready: impl Fn() -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.asleep.store(true, SeqCst);
        if !ready() {
            drop(self.signal.wait(guard));
        }
        self.asleep.store(false, SeqCst);
    }

    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            // Once the lock is free, the sleeper is waiting for the signal or has seen the condition.
            drop(self.lock.lock());
            self.signal.notify_one();
        }
    }
}

/// A forked child has none of its parent's workers, so it starts a pool of its own.
fn forget_pool_on_fork() {
    #[cfg(unix)]
    {
        extern "C" fn forget() {
            GLOBAL.store(ptr::null_mut(), Relaxed);
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Acquire) {
            // SAFETY: the handler only stores to an atomic, which is allowed right after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(forget)) };
            REGISTERED.store(true, Release);
        }
    }
}
