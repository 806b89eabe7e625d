//! The process's pool and its threads.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::sharing::Pool;

static GLOBAL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

impl Pool {
    /// The process's pool, started on first use.
    pub fn global() -> &'static Pool {
        // SAFETY: `GLOBAL` is null or a leaked pool.
        if let Some(pool) = unsafe { GLOBAL.load(Acquire).as_ref() } {
            return pool;
        }
        forget_pool_on_fork();
        // No lock guards this, as a fork could copy it locked. The loser of a race leaks an idle pool.
        let pool = Pool::leaked(super::threads());
        if GLOBAL.compare_exchange(ptr::null_mut(), ptr::from_ref(pool).cast_mut(), SeqCst, SeqCst).is_ok() {
            pool.start_workers();
        }
        Self::global()
    }

    pub fn leaked(threads: usize) -> &'static Pool {
        Box::leak(Box::new(Pool::new(threads)))
    }

    pub fn start_workers(&'static self) {
        for worker in self.workers() {
            let serve = move || {
                loop {
                    self.serve(worker);
                }
            };
            // If the system refuses a thread, the others steal its share.
            let _ = std::thread::Builder::new().name(format!("tallow-{worker}")).spawn(serve);
        }
    }
}

/// A forked child has none of its parent's workers, so it starts a pool of its own.
fn forget_pool_on_fork() {
    #[cfg(unix)]
    {
        use std::sync::atomic::{AtomicBool, Ordering::Release};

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
