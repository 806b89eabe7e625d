//! Long work, on a helper thread while the Ruby thread waits without the GVL.
//!
//! A kernel or a download can't be stopped halfway, but a wait for it can. So Ctrl-C, `Timeout` and
//! `Thread#kill` act at once, and the helper is left to finish alone. Work that needs the call's block sends a
//! message, and the block runs on its own Ruby thread with none of the work's frames beneath it.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{process, thread};

use magnus::Value;
use magnus::block::Proc;
use tallow::models::Cancellation;
use tallow::{Error, ErrorKind};

use crate::convert::{FromRuby, IntoRuby};
use crate::failure::{Failure, Result};
use crate::table::Call;
use crate::vm::without_gvl;

/// The longest that an interrupt waits to be noticed.
const PATIENCE: Duration = Duration::from_millis(20);

/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

type Work = Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>;
type BlockUse = Box<dyn FnOnce(&Call, Proc) -> Result<()> + Send>;

enum Message {
    UseBlock(BlockUse),
    Done(thread::Result<Box<dyn Any + Send>>),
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
            std::mem::forget(helper);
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

    fn serve(
        &self,
        call: &Call,
        block: Option<Proc>,
        mut messages: Receiver<Message>,
    ) -> Result<Box<dyn Any + Send>> {
        loop {
            let inbox = &mut messages;
            match without_gvl(move || inbox.recv_timeout(PATIENCE)) {
                Some(Ok(Message::Done(outcome))) => return outcome.map_err(Failure::from_panic),
                Some(Ok(Message::UseBlock(run))) => block.map_or(Ok(()), |block| run(call, block))?,
                Some(Err(RecvTimeoutError::Disconnected)) => return Err(left("the helper thread").into()),
                Some(Err(RecvTimeoutError::Timeout)) | None => call.ruby.thread_check_ints()?,
            }
            if self.process != process::id() {
                std::mem::forget(messages);
                return Err(Error::new(ErrorKind::Unsupported, "a call can't go on in a forked child").into());
            }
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
    let outcome = run(call, block, Box::new(|| Box::new(work())))?;
    Ok((*outcome.downcast::<tallow::Result<R>>().expect("the work's own result comes back"))?)
}

/// Runs `work` in place if it `is_short`, since getting the GVL back from a busy thread takes up to 100 ms.
pub fn offload_unless<R: Send + 'static>(
    is_short: bool,
    call: &Call,
    work: impl FnOnce() -> tallow::Result<R> + Send + 'static,
) -> Result<R> {
    if is_short { Ok(work()?) } else { offload(call, work) }
}

fn run(call: &Call, block: Option<Proc>, work: Work) -> Result<Box<dyn Any + Send>> {
    let (helper, cancellation, (messages, inbox)) = (Helper::take()?, Cancellation::new(), channel());
    let caller = Caller { messages, cancellation: cancellation.clone() };
    helper.jobs.send((work, caller)).map_err(|_| left("the helper thread"))?;
    let outcome = helper.serve(call, block, inbox).inspect_err(|_| cancellation.cancel())?;
    Helper::idle().push(helper);
    Ok(outcome)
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
    send(Message::UseBlock(Box::new(|call, block| invoke(call, block, argument).map(drop))));
}

/// Within offloaded work: what the block answers to `argument`.
pub fn ask<R: FromRuby + Send + 'static>(argument: impl IntoRuby + Send + 'static) -> tallow::Result<R> {
    let (reply, answer) = channel();
    send(Message::UseBlock(Box::new(move |call, block| {
        let _ = reply.send(R::from_ruby(invoke(call, block, argument)?, call)?);
        Ok(())
    })));
    answer.recv().map_err(|_| left("the block"))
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
