//! What a program's pointer points at: the structure that it knows, and then our own state.
//!
//! An object lives while the program or another object *holds* it. Closing a device *revokes* the program's
//! holds. Linux then leaves the program's pointers readable, and other threads may be using them. So a revoked
//! object loses its state once the calls in progress have ended, and its memory stays for ever as a *shell*.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::call::{Failure, Result, require};
use crate::fork;

/// Longer than a search by ARP. A call that lasts beyond it has been interrupted by the signal handler that is
/// closing the device, and its object is never freed.
const LONGEST_CALL: Duration = Duration::from_secs(4);

/// `Whole` starts with a `Public`, as an extended QP or CQ does with the plain one.
#[repr(C)]
pub struct Object<Public, State, Whole = Public> {
    /// The program reads this and may write it, so we only ever go through a raw pointer.
    whole: UnsafeCell<Whole>,
    state: State,
    is_handed_out: AtomicBool,
    is_revoked: AtomicBool,
    calls: AtomicUsize,
    /// That of [`fork`] in which it was made, unless it serves them all.
    generation: Option<u32>,
    start: PhantomData<fn() -> Public>,
}

// SAFETY: the manual pages say when a thread may touch the public part, which holds plain data.
unsafe impl<Public, State: Send, Whole> Send for Object<Public, State, Whole> {}
// SAFETY: likewise.
unsafe impl<Public, State: Sync, Whole> Sync for Object<Public, State, Whole> {}

impl<Public, State, Whole> Object<Public, State, Whole> {
    pub fn new(whole: Whole, state: State) -> Arc<Self> {
        Self::of_generation(Some(fork::generation()), whole, state)
    }

    /// One that a child of `fork` may use too.
    pub fn inheritable(whole: Whole, state: State) -> Arc<Self> {
        Self::of_generation(None, whole, state)
    }

    fn of_generation(generation: Option<u32>, whole: Whole, state: State) -> Arc<Self> {
        let [is_handed_out, is_revoked] = [false; 2].map(AtomicBool::new);
        let whole = UnsafeCell::new(whole);
        Arc::new(Self {
            whole,
            state,
            is_handed_out,
            is_revoked,
            calls: AtomicUsize::new(0),
            generation,
            start: PhantomData,
        })
    }

    pub fn public(&self) -> *mut Public {
        self.whole().cast()
    }

    pub fn whole(&self) -> *mut Whole {
        self.whole.get()
    }

    /// Gives the program its hold on the object, until [`take_back`](Self::take_back).
    pub fn hand_out(self: Arc<Self>) -> *mut Public {
        self.is_handed_out.store(true, Ordering::Relaxed);
        Arc::into_raw(self).cast_mut().cast()
    }

    /// # Safety
    /// `pointer` is null, or was handed out and is not taken back or revoked during `'a`.
    pub unsafe fn borrow<'a>(pointer: *mut Public) -> Result<&'a Self> {
        unsafe { Self::enter(pointer) }.map(|call| call.0)
    }

    /// Borrows it for a call, which the closing of its device waits for.
    ///
    /// # Safety
    /// `pointer` is null, or was handed out and is not taken back during `'a`.
    pub unsafe fn enter<'a>(pointer: *mut Public) -> Result<Call<'a, Self>> {
        require(!pointer.is_null(), "a null object")?;
        if unsafe { Self::is_inherited(pointer) } {
            return Err(Failure::unsupported(
                "using an object of the parent's in a child of `fork`",
            ));
        }
        let object = pointer.cast::<Self>();
        // A shell has these two fields.
        let (calls, is_revoked) = unsafe { (&(*object).calls, &(*object).is_revoked) };
        calls.fetch_add(1, Ordering::SeqCst);
        if is_revoked.load(Ordering::SeqCst) {
            calls.fetch_sub(1, Ordering::Release);
            return Err(Failure::new(libc::EBADF, "its device has been closed"));
        }
        Ok(Call(unsafe { &*object }, calls))
    }

    /// Whether it is an ancestor's, which may have held its locks at the `fork`.
    ///
    /// # Safety
    /// `pointer` was handed out and has not been taken back.
    pub unsafe fn is_inherited(pointer: *mut Public) -> bool {
        // A shell has this field.
        unsafe { (*pointer.cast::<Self>()).generation }
            .is_some_and(|made| made != fork::generation())
    }

    /// Another hold, for an object that depends on this one.
    ///
    /// # Safety
    /// As for [`enter`](Self::enter).
    pub unsafe fn hold(pointer: *mut Public) -> Result<Arc<Self>> {
        let _call = unsafe { Self::enter(pointer) }?;
        Ok(Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(pointer.cast()) })))
    }

    /// Like [`hold`](Self::hold), where a null pointer means none.
    ///
    /// # Safety
    /// As for [`enter`](Self::enter).
    pub unsafe fn hold_if_given(pointer: *mut Public) -> Result<Option<Arc<Self>>> {
        (!pointer.is_null()).then(|| unsafe { Self::hold(pointer) }).transpose()
    }

    /// Ends the program's hold.
    ///
    /// # Safety
    /// As for [`hold`](Self::hold), and the pointer is not used again after success.
    pub unsafe fn take_back(pointer: *mut Public) -> Result<Arc<Self>> {
        let object = unsafe { Self::hold(pointer) }?;
        require(object.end_hold(), "it belongs to the library")?;
        Ok(object)
    }

    /// The same, but it fails with `EBUSY` while another object depends on this one.
    ///
    /// # Safety
    /// As for [`take_back`](Self::take_back).
    pub unsafe fn take_back_unused(pointer: *mut Public) -> Result<Arc<Self>> {
        let object = unsafe { Self::take_back(pointer) }?;
        if Arc::strong_count(&object) == 1 {
            return Ok(object);
        }
        object.hand_out();
        Err(Failure::new(libc::EBUSY, "other objects still depend on it"))
    }

    /// Refuses further calls, and waits for those in progress. Its state still ends with its last hold.
    pub fn leave_shell(self: &Arc<Self>) {
        mem::forget(Arc::downgrade(self));
        self.is_revoked.store(true, Ordering::SeqCst);
        let deadline = Instant::now() + LONGEST_CALL;
        while self.calls.load(Ordering::SeqCst) != 0 {
            if Instant::now() > deadline {
                return mem::forget(self.clone());
            }
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Returns whether the program had a hold.
    pub fn end_hold(self: &Arc<Self>) -> bool {
        let was_held = self.is_handed_out.swap(false, Ordering::AcqRel);
        if was_held {
            // SAFETY: `hand_out` left that count, and the flag says so only once.
            unsafe { Arc::decrement_strong_count(Arc::as_ptr(self)) };
        }
        was_held
    }
}

/// An object, during a call on it.
pub struct Call<'a, T>(&'a T, &'a AtomicUsize);

impl<T> Deref for Call<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> Drop for Call<'_, T> {
    fn drop(&mut self) {
        self.1.fetch_sub(1, Ordering::Release);
    }
}

impl<Public, State, Whole> Deref for Object<Public, State, Whole> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

/// The state of an object that ends when its device is closed.
pub trait Dependent: Send + Sync + 'static {
    /// Makes sure that dropping it does not wait for the program.
    fn stop_waiting(&self) {}
}

pub trait Revocable: Send + Sync {
    /// Ends the program's hold without its asking, and returns whether it had one.
    fn revoke(self: Arc<Self>) -> bool;
}

impl<Public, State: Dependent, Whole> Revocable for Object<Public, State, Whole> {
    fn revoke(self: Arc<Self>) -> bool {
        let was_held = self.end_hold();
        if was_held {
            self.stop_waiting();
            self.leave_shell();
        }
        was_held
    }
}
