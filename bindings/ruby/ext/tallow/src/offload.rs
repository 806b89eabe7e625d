//! Long work, on a helper thread while the Ruby thread waits without the GVL.
//!
//! A kernel or a download can't be stopped halfway, but a wait for it can. So Ctrl-C, `Timeout` and
//! `Thread#kill` act at once, and the helper is left to finish alone. Work that needs the call's block sends a
//! message, and the block runs on its own Ruby thread with none of the work's frames beneath it.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{hint, mem, process, thread};

use magnus::Value;
use magnus::block::Proc;
use tallow::models::Cancellation;
use tallow::{Error, ErrorKind};

use crate::convert::{FromRuby, IntoRuby};
use crate::failure::{Failure, Result};
use crate::table::Call;
use crate::vm::without_gvl;

/// The longest that an interrupt waits to be noticed.
pub const PATIENCE: Duration = Duration::from_millis(20);

/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

type Answer = Box<dyn Any + Send>;
type Work = Box<dyn FnOnce() -> Answer + Send>;
type BlockUse = Box<dyn FnOnce(&Call, Proc) -> Result<Answer> + Send>;

enum Message {
    /// With where to send the answer, if the work waits for one.
    UseBlock(BlockUse, Option<Sender<Answer>>),
    Done(thread::Result<Answer>),
}

/// The Ruby thread that a helper works for.
#[derive(Clone)]
struct Caller {
    messages: Sender<Message>,
    cancellation: Cancellation,
}

thread_local! {
    static CALLER: RefCell<Option<Caller>> = const { RefCell::new(None) };
}

/// A thread that ends when this is dropped and its work is done.
struct Helper {
    jobs: Sender<(Work, Caller)>,
    process: u32,
}

impl Helper {
    /// Only locked with the GVL held, so a fork never copies it locked.
    fn idle() -> MutexGuard<'static, Vec<Helper>> {
        static IDLE: Mutex<Vec<Helper>> = Mutex::new(Vec::new());
        IDLE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take() -> tallow::Result<Helper> {
        let process = process::id();
        while let Some(helper) = Helper::idle().pop() {
            if helper.process == process {
                return Ok(helper);
            }
            // Its thread is the parent's, and may have held the channel's lock at the fork.
            mem::forget(helper);
        }
        let (jobs, queue) = channel::<(Work, Caller)>();
        thread::Builder::new().name("tallow-ruby".into()).stack_size(STACK_BYTES).spawn(move || {
            for (work, caller) in queue {
                CALLER.set(Some(caller));
                send(Message::Done(catch_unwind(AssertUnwindSafe(work))));
            }
        })?;
        Ok(Helper { jobs, process })
    }
}

/// Work that a helper is doing. To drop this is to stop waiting for it.
struct Job(Option<Running>);

struct Running {
    helper: Helper,
    messages: Receiver<Message>,
    reply: Option<Sender<Answer>>,
    cancellation: Cancellation,
}

impl Job {
    fn start(work: Work) -> Result<Job> {
        let (helper, cancellation, (sender, messages)) = (Helper::take()?, Cancellation::new(), channel());
        let caller = Caller { messages: sender, cancellation: cancellation.clone() };
        helper.jobs.send((work, caller)).map_err(|_| left("the helper thread"))?;
        Ok(Job(Some(Running { helper, messages, reply: None, cancellation })))
    }

    fn finish(mut self, call: &Call, block: Option<Proc>) -> Result<Answer> {
        loop {
            let Some(running) = self.here() else {
                return Err(Error::new(ErrorKind::Unsupported, "a call can't go on in a forked child").into());
            };
            let messages = &mut running.messages;
            match (without_gvl(move || messages.recv_timeout(PATIENCE)), block) {
                (Some(Ok(Message::Done(outcome))), _) => {
                    Helper::idle().extend(self.0.take().map(|running| running.helper));
                    return outcome.map_err(Failure::from_panic);
                }
                (Some(Ok(Message::UseBlock(run, reply))), Some(block)) => {
                    running.reply = reply;
                    self = self.left_with_ruby(call, || run(call, block))?;
                }
                (Some(Err(RecvTimeoutError::Disconnected)), _) => {
                    return Err(left("the helper thread").into());
                }
                _ => call.ruby.thread_check_ints()?,
            }
        }
    }

    /// A block may switch to another fiber for good, as an enumerator's does once nobody asks for its `next`.
    /// Nothing on this stack is dropped then, so the job belongs to the garbage collector meanwhile.
    fn left_with_ruby(self, call: &Call, use_block: impl FnOnce() -> Result<Answer>) -> Result<Job> {
        let shared = Arc::new(Mutex::new(self));
        let (job, owner) = (Arc::downgrade(&shared), shared.into_ruby(call)?);
        let outcome = use_block();
        let running = job.upgrade().and_then(|job| job.lock().ok()?.0.take());
        hint::black_box(owner);
        let mut job = Job(running);
        let answer = outcome?;
        if let Some(reply) = job.here().and_then(|running| running.reply.take()) {
            let _ = reply.send(answer);
        }
        Ok(job)
    }

    /// Nothing in a forked child, where a thread of the parent's may have left the channels locked.
    fn here(&mut self) -> Option<&mut Running> {
        self.0.as_mut().filter(|running| running.helper.process == process::id())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        match self.here() {
            Some(running) => running.cancellation.cancel(),
            None => mem::forget(self.0.take()),
        }
    }
}

/// Runs `work` without the GVL.
pub fn offload<R: Send + 'static>(
    call: &Call,
    work: impl FnOnce() -> tallow::Result<R> + Send + 'static,
) -> Result<R> {
    offload_with(call, None, work)
}

/// Like [`offload`], for work that may [`tell`] or [`ask`] the `block`.
pub fn offload_with<R: Send + 'static>(
    call: &Call,
    block: Option<Proc>,
    work: impl FnOnce() -> tallow::Result<R> + Send + 'static,
) -> Result<R> {
    let outcome = Job::start(Box::new(|| Box::new(work())))?.finish(call, block)?;
    Ok((*outcome.downcast::<tallow::Result<R>>().expect("the work's own result comes back"))?)
}

/// Runs `work` without the GVL but on this thread, so that interrupts wait for it.
pub fn in_place<R: Send>(call: &Call, work: impl FnOnce() -> tallow::Result<R> + Send) -> Result<R> {
    let mut work = Some(work);
    loop {
        match without_gvl(|| work.take().map(|work| catch_unwind(AssertUnwindSafe(work)))).flatten() {
            Some(outcome) => return Ok(outcome.map_err(Failure::from_panic)??),
            None => call.ruby.thread_check_ints()?,
        }
    }
}

/// Keeps the GVL if `work` `is_short`, since getting the GVL back from a busy thread takes up to 100 ms.
pub fn offload_unless<R: Send + 'static>(
    is_short: bool,
    call: &Call,
    work: impl FnOnce() -> tallow::Result<R> + Send + 'static,
) -> Result<R> {
    if is_short { Ok(work()?) } else { offload(call, work) }
}

/// Runs `work` on the tensors that the call was given: with the GVL, if there is little to compute in them.
pub fn offload_unless_small<R: Send + 'static>(
    call: &Call,
    work: impl FnOnce() -> tallow::Result<R> + Send + 'static,
) -> Result<R> {
    offload_unless(call.backlog.get().is_short(), call, work)
}

/// Within offloaded work: what is cancelled once nobody waits for the result.
pub fn cancellation() -> Cancellation {
    CALLER.with_borrow(|caller| caller.as_ref().map(|caller| caller.cancellation.clone())).unwrap_or_default()
}

/// Within offloaded work: maps `items` a few at a time, and gives up once nobody waits for the result.
pub fn in_chunks<T, R>(
    items: &[T],
    size: usize,
    map: impl Fn(&[T]) -> tallow::Result<Vec<R>>,
) -> tallow::Result<Vec<R>> {
    let (cancellation, mut results) = (cancellation(), Vec::with_capacity(items.len()));
    for chunk in items.chunks(size) {
        if cancellation.is_cancelled() {
            return Err(left("the caller"));
        }
        results.extend(map(chunk)?);
    }
    Ok(results)
}

/// Within offloaded work: has the block called with `argument`, and goes on.
pub fn tell(argument: impl IntoRuby + Send + 'static) {
    send(Message::UseBlock(
        Box::new(|call, block| invoke(call, block, argument).map(|_| Box::new(()) as _)),
        None,
    ));
}

/// Within offloaded work: what the block answers to `argument`.
pub fn ask<R: FromRuby + Send + 'static>(argument: impl IntoRuby + Send + 'static) -> tallow::Result<R> {
    let (reply, answer) = channel();
    let run: BlockUse =
        Box::new(|call, block| Ok(Box::new(R::from_ruby(invoke(call, block, argument)?, call)?)));
    send(Message::UseBlock(run, Some(reply)));
    Ok(*answer.recv().map_err(|_| left("the block"))?.downcast().expect("the answer has the type asked for"))
}

/// Calls a block. However it leaves, it does so as an `Err` that unwinds the Rust frames in good order.
pub fn invoke(call: &Call, block: Proc, argument: impl IntoRuby) -> Result<Value> {
    Ok(block.call((argument.into_ruby(call)?,))?)
}

pub fn left(who: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{who} has left"))
}

/// A caller that has left gets nothing.
fn send(message: Message) {
    CALLER.with_borrow(|caller| caller.as_ref().map(|caller| caller.messages.send(message).is_ok()));
}
